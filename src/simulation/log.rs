//! Takes every log line of a run, to look for secrets and to tell whether two runs were the same.

use std::{
    fmt,
    io::{self, Write},
    sync::{Arc, Mutex},
};

use sha2::{Digest, Sha256};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt::format::Writer, layer::SubscriberExt};

use super::{clock, report};

#[derive(Clone)]
pub struct Log {
    digest: Arc<Mutex<Sha256>>,
    is_printed: bool,
}

impl Log {
    pub fn start(is_printed: bool) -> Self {
        let log = Self {
            digest: Arc::default(),
            is_printed,
        };
        let writer = log.clone();
        let simulated_time: fn(&mut Writer<'_>) -> fmt::Result =
            |line| write!(line, "{:9.3}", clock::elapsed().as_secs_f64());
        let lines = tracing_subscriber::fmt::layer()
            .with_timer(simulated_time)
            .with_target(false)
            .with_writer(move || writer.clone());
        let ours = Targets::new().with_target("bigfleet_ovh", Level::INFO);
        let subscriber = tracing_subscriber::registry().with(ours).with(lines);
        tracing::subscriber::set_global_default(subscriber).unwrap();
        log
    }

    pub fn digest(&self) -> String {
        hex::encode(&self.digest.lock().unwrap().clone().finalize()[..8])
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.digest.lock().unwrap().update(line);
        report::check_for_secrets("a log line", line);
        if self.is_printed {
            io::stderr().write_all(line)?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
