//! What a Kubernetes Service does: it sends each new connection to a front end that is ready.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{provider::dial, *};

pub struct Balancer {
    pub client: Client,
    /// The shard to whose own address it leads, if the front ends have one.
    shard: String,
    /// Each one's gRPC and probe addresses.
    front_ends: Arc<Mutex<Vec<(String, String)>>>,
    _serving: AbortOnDropHandle<()>,
}

impl Balancer {
    pub async fn new(shard: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let front_ends = Arc::<Mutex<Vec<_>>>::default();
        let client = dial(&listener.local_addr().unwrap().to_string());
        let shared = front_ends.clone();
        let serving = tokio::spawn(async move {
            while let Ok((inner, _)) = listener.accept().await {
                tokio::spawn(forward(inner, shared.clone()));
            }
        });
        Self {
            client,
            shard: shard.into(),
            front_ends,
            _serving: AbortOnDropHandle::new(serving),
        }
    }

    /// With no front end, it closes each new connection.
    pub fn point_at<'a>(&self, front_ends: impl IntoIterator<Item = &'a Provider>) {
        *self.front_ends.lock().unwrap() = front_ends
            .into_iter()
            .map(|front_end| {
                let addr = front_end
                    .shard_addrs
                    .get(&self.shard)
                    .unwrap_or(&front_end.addr);
                (addr.clone(), front_end.metrics_addr.clone())
            })
            .collect();
    }
}

async fn forward(mut inner: TcpStream, front_ends: Arc<Mutex<Vec<(String, String)>>>) {
    loop {
        let known = front_ends.lock().unwrap().clone();
        if known.is_empty() {
            return;
        }
        for (addr, probes) in known {
            let probed = http()
                .get(format!("http://{probes}/readyz"))
                .timeout(Duration::from_secs(1))
                .send()
                .await;
            if probed.is_ok_and(|reply| reply.status().is_success())
                && let Ok(mut outer) = TcpStream::connect(addr).await
            {
                let _ = (inner.set_nodelay(true), outer.set_nodelay(true));
                let _ = tokio::io::copy_bidirectional(&mut inner, &mut outer).await;
                return;
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
