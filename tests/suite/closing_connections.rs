//! What our client does when a connection ends under a call. It must do as a real shard does.

use futures::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{provider::dial, *};

/// An HTTP/2 frame with no settings in it.
const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
/// An HTTP/2 frame that closes without an error, and says that no stream was begun.
const GOAWAY: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// Each of the client's first connections gets its last words and is closed, once a call that names
/// `machine` has arrived on it. The next connection leads to the provider.
async fn cut_off(
    provider: &Provider,
    machine: &str,
    last_words: Vec<Vec<u8>>,
) -> (Client, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = dial(&listener.local_addr().unwrap().to_string());
    let provider_addr = provider.addr.clone();
    let machine = machine.to_owned();
    let serving = tokio::spawn(async move {
        // Dropped sooner, they could be reset before the client has read them.
        let mut closed = Vec::new();
        for words in last_words {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut received = Vec::new();
            while !String::from_utf8_lossy(&received).contains(&machine) {
                assert_ne!(stream.read_buf(&mut received).await.unwrap(), 0);
            }
            stream.write_all(&words).await.unwrap();
            stream.shutdown().await.unwrap();
            closed.push(stream);
        }

        let (mut stream, _) = listener.accept().await.unwrap();
        let mut onward = TcpStream::connect(provider_addr).await.unwrap();
        let _ = tokio::io::copy_bidirectional(&mut stream, &mut onward).await;
    });
    (client, AbortOnDropHandle::new(serving))
}

fn create(machine: &str) -> Call {
    Call {
        machine: MachineId::new(machine),
        token: None,
        request: Request::Create,
    }
}

#[tokio::test]
async fn calls_that_no_server_began_are_sent_again() {
    let provider = Provider::fake("--seed-count=300").await;
    // More than hyper sends at once, so that the connection ends with some still unsent.
    let ids = provider.slots::<300>().await;
    let (client, _serving) = cut_off(&provider, &ids[0], vec![[SETTINGS, GOAWAY].concat()]).await;
    let answers = join_all(ids.iter().map(|id| client.call(create(id)))).await;
    let errors: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
    assert!(errors.is_empty(), "{errors:?}");
    provider.has(300, Idle).await;
}

#[tokio::test]
async fn a_call_that_a_server_may_have_begun_is_not_sent_again() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    let (client, _serving) = cut_off(&provider, &id, vec![SETTINGS.to_vec()]).await;
    client.call(create(&id)).await.unwrap_err();
    assert_eq!(provider.state(&id).await, Speculative);
}

#[tokio::test]
async fn a_call_that_is_turned_away_twice_fails() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    let twice = vec![[SETTINGS, GOAWAY].concat(); 2];
    let (client, _serving) = cut_off(&provider, &id, twice).await;
    client.call(create(&id)).await.unwrap_err();
    assert_eq!(provider.state(&id).await, Speculative);
}
