//! The processes' connections to Redis, which are slow and which break.

mod frames;
mod leases;
mod server;

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::broadcast,
};
use tokio_util::sync::CancellationToken;

use self::server::Server;
use super::{
    clock::sleep_ms,
    network::{Condition, Wire, pipe},
    report,
};

#[derive(Clone)]
pub struct Redis {
    state: Arc<Mutex<State>>,
    /// It stalls while Redis hangs.
    pub wire: Wire,
    messages: broadcast::Sender<Vec<u8>>,
}

struct State {
    server: Server,
    /// Cancelled while Redis is down, which ends every connection.
    is_down: CancellationToken,
    /// The chance that a connection breaks around a command.
    breaking_share: f64,
}

impl Redis {
    pub fn start(folder: &Path) -> Self {
        let state = State {
            server: Server::start(folder),
            is_down: CancellationToken::new(),
            breaking_share: 0.0,
        };
        Self {
            state: Mutex::new(state).into(),
            wire: Wire::new(),
            messages: broadcast::Sender::new(64),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn stop(&self) {
        self.state().is_down.cancel();
    }

    pub fn start_again(&self) {
        let mut state = self.state();
        state.is_down = CancellationToken::new();
        state.server.restart();
    }

    pub fn set_breaking_share(&self, share: f64) {
        self.state().breaking_share = share;
    }

    pub fn dial(&self, process: &Wire) -> io::Result<DuplexStream> {
        let is_down = self.state().is_down.clone();
        if is_down.is_cancelled() || process.is(Condition::Dead) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let (theirs, ours) = pipe();
        let (redis, process) = (self.clone(), process.clone());
        tokio::spawn(async move {
            is_down
                .run_until_cancelled(redis.serve(ours, &process))
                .await
        });
        Ok(theirs)
    }

    /// A command that was sent arrives, even if its sender has given up on it or has died since.
    async fn serve(&self, mut stream: DuplexStream, process: &Wire) -> Option<()> {
        let mut received = Vec::with_capacity(16 << 10);
        let mut messages: Option<broadcast::Receiver<Vec<u8>>> = None;
        loop {
            let next_message = async { messages.as_mut()?.recv().await.ok() };
            let outgoing = tokio::select! {
                count = stream.read_buf(&mut received) => {
                    count.ok().filter(|count| *count > 0 && !process.is(Condition::Dead))?;
                    if received.starts_with(b"*2\r\n$9\r\nSUBSCRIBE") {
                        messages = Some(self.messages.subscribe());
                    }
                    self.answer(&mut received, process).await?
                }
                Some(message) = next_message => message,
            };
            process.until_not_stalled().await;
            if process.is(Condition::Dead) {
                return None;
            }
            stream.write_all(&outgoing).await.ok()?;
        }
    }

    /// Answers each command that has arrived whole. `None` if the connection breaks.
    async fn answer(&self, received: &mut Vec<u8>, process: &Wire) -> Option<Vec<u8>> {
        let is_slow = rand::random_ratio(1, 500);
        sleep_ms(if is_slow { 3..200 } else { 1..3 }).await;
        process.until_not_stalled().await;
        self.wire.until_up().await;

        let mut replies = Vec::new();

        while let Some(length) = frames::length_of_first(received) {
            let state = &mut *self.state();
            let breaks = rand::random_bool(state.breaking_share);
            if !breaks || rand::random() {
                replies.extend(state.server.run(&received[..length]));
            }
            for message in state.server.messages.drain(..) {
                let _ = self.messages.send(message);
            }
            if breaks {
                report::count_bad_reply();
                return None;
            }
            received.drain(..length);
        }
        Some(replies)
    }
}
