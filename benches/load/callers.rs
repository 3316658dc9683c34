//! The load. It speaks HTTP/2 directly and decodes no reply, since it shares the cores with what it
//! measures.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, future::join_all, stream};
use prost::Message;
use tokio::net::TcpStream;

use crate::{measure::*, support::*};

pub const CALLERS: usize = 32;
const WINDOW_BYTES: u32 = 16 << 20;

/// One connection, as a shard has.
#[derive(Clone)]
pub struct Callers(h2::client::SendRequest<Bytes>);

impl Callers {
    pub async fn dial(addr: &str) -> Self {
        let stream = TcpStream::connect(addr).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut settings = h2::client::Builder::new();
        settings
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        let (sender, connection) = settings.handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// Gives the size of the reply, which must be a success.
    pub async fn call(&self, method: &str, message: &impl Message) -> usize {
        let request = http::Request::post(format!(
            "http://provider/bigfleet.v1alpha1.CapacityProvider/{method}"
        ));
        let request = request
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())
            .unwrap();
        let (response, mut body) = self
            .0
            .clone()
            .ready()
            .await
            .unwrap()
            .send_request(request, false)
            .unwrap();
        let length = u32::try_from(message.encoded_len()).unwrap().to_be_bytes();
        body.send_data(
            [&[0][..], &length, &message.encode_to_vec()]
                .concat()
                .into(),
            true,
        )
        .unwrap();

        let (head, mut reply) = response.await.unwrap().into_parts();
        let mut size = 0;
        while let Some(data) = reply.data().await {
            let length = data.unwrap().len();
            reply.flow_control().release_capacity(length).unwrap();
            size += length;
        }
        let ending = reply.trailers().await.unwrap().unwrap_or(head.headers);
        assert!(ending["grpc-status"] == "0", "{method} failed: {ending:?}");
        size
    }

    pub async fn list_all(&self) -> usize {
        self.call("List", &wire::ListFilter::default()).await
    }

    pub async fn send(&self, id: &str, kind: CallKind) {
        let sequence_number = jiff::Timestamp::now().as_microsecond();
        macro_rules! send {
            ($method:literal, $name:ident { $($more:tt)* }) => {{
                let machine_id = id.into();
                let shard_id = "bench".into();
                self.call($method, &wire::$name { machine_id, shard_id, shard_epoch: 1, sequence_number, $($more)* })
                    .await
            }};
        }
        match kind {
            CallKind::Create => send!("Create", CreateRequest {}),
            CallKind::Configure => {
                let cluster_id = "prod".into();
                let bootstrap_blob = b"a join secret".into();
                send!(
                    "Configure",
                    ConfigureRequest {
                        cluster_id,
                        bootstrap_blob,
                        shard_metadata: [].into()
                    }
                )
            }
            CallKind::Drain => send!(
                "Drain",
                DrainRequest {
                    grace_period_seconds: 10
                }
            ),
            CallKind::Delete => send!("Delete", DeleteRequest {}),
        };
    }

    /// Acknowledgements a second.
    pub async fn send_all(&self, ids: &[String], kind: CallKind) -> f64 {
        let sending = stream::iter(ids).for_each_concurrent(CALLERS, |id| self.send(id, kind));
        ids.len() as f64 / timed(sending).await.as_secs_f64()
    }

    /// The 99th percentile of Creates that are sent on a schedule, each timed from when it was due.
    pub async fn p99_at(&self, ids: &[String], rate: f64) -> f64 {
        let began = Instant::now();
        let mut calls = Vec::new();
        for (at, id) in ids.iter().enumerate() {
            let due = began + Duration::from_secs_f64(at as f64 / rate);
            let callers = self.clone();
            let id = id.clone();
            if due > Instant::now() {
                tokio::time::sleep_until(due.into()).await;
            }
            calls.push(tokio::spawn(async move {
                callers.send(&id, CallKind::Create).await;
                due.elapsed()
            }));
        }
        percentile(
            join_all(calls)
                .await
                .into_iter()
                .map(Result::unwrap)
                .collect(),
            99,
        )
    }
}
