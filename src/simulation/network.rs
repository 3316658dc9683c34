//! One process's connection to everything else.

use std::sync::Arc;

use futures::future;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    sync::watch,
};

use super::clock::sleep_ms;

/// More than any one message, so that no writer waits.
const BUFFER_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Up,
    /// Nothing gets in or out, and nothing is lost. To others, the process seems frozen.
    Stalled,
    /// The process has ended. Any of its tasks that go on can do nothing.
    Dead,
}

#[derive(Clone)]
pub struct Wire(Arc<watch::Sender<Condition>>);

pub fn pipe() -> (DuplexStream, DuplexStream) {
    tokio::io::duplex(BUFFER_BYTES)
}

impl Wire {
    pub fn new() -> Self {
        Self(watch::Sender::new(Condition::Up).into())
    }

    pub fn set(&self, condition: Condition) {
        self.0.send_replace(condition);
    }

    pub fn is(&self, condition: Condition) -> bool {
        *self.0.borrow() == condition
    }

    async fn until(&self, is_wanted: impl Fn(Condition) -> bool) {
        if !is_wanted(*self.0.borrow()) {
            let _ = self.0.subscribe().wait_for(|now| is_wanted(*now)).await;
        }
    }

    /// Never ends for a process that has.
    pub async fn until_up(&self) {
        self.until(|now| now == Condition::Up).await;
    }

    pub async fn until_not_stalled(&self) {
        self.until(|now| now != Condition::Stalled).await;
    }

    pub async fn until_dead(&self) {
        self.until(|now| now == Condition::Dead).await;
    }

    /// A connection to the process, as the far end and the process's end.
    pub fn connect(&self) -> (DuplexStream, DuplexStream) {
        let (far_end, far_side) = pipe();
        let (near_side, near_end) = pipe();
        let wire = self.clone();
        tokio::spawn(async move {
            let (from_far, to_far) = tokio::io::split(far_side);
            let (from_near, to_near) = tokio::io::split(near_side);
            tokio::select! {
                _ = future::join(wire.carry(from_far, to_near), wire.carry(from_near, to_far)) => {}
                () = wire.until_dead() => {}
            }
        });
        (far_end, near_end)
    }

    async fn carry(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
        let mut bytes = Vec::with_capacity(64 << 10);
        while from.read_buf(&mut bytes).await.is_ok_and(|count| count > 0) {
            sleep_ms(1..4).await;
            self.until_up().await;
            if to.write_all(&bytes).await.is_err() {
                break;
            }
            bytes.clear();
        }
        let _ = to.shutdown().await;
    }
}
