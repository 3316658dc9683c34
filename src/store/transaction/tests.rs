//! Compare-and-set, on a real Redis.

use redis::{Cmd, cmd};

use crate::store::test_rig::Rig;

#[tokio::test]
async fn a_commit_writes_only_if_every_kind_of_read_still_gives_the_same_answer() {
    let Rig { store, .. } = &Rig::start().await;
    let nothing = || cmd("PING");
    // What is there at first, what is read, and a change that must stop the commit.
    for (before, read, change) in [
        (nothing(), Cmd::get("k"), Cmd::set("k", "")),
        (nothing(), Cmd::get("k"), Cmd::set("k", "absent")),
        (
            Cmd::set("k", b"\xff\0"),
            Cmd::get("k"),
            Cmd::set("k", b"\xfe\0"),
        ),
        (
            Cmd::hset("k", "a", 1),
            Cmd::hmget("k", &["a", "b"]),
            Cmd::hset("k", "b", 1),
        ),
        (Cmd::set("k", 1), Cmd::hmget("k", &["a"]), Cmd::del("k")),
        (nothing(), Cmd::exists("k"), Cmd::set("k", 1)),
        (nothing(), Cmd::smembers("k"), Cmd::sadd("k", "a")),
        (
            Cmd::zadd("k", "a", 1_800_000_000_000_u64),
            Cmd::zscore("k", "a"),
            Cmd::zincr("k", "a", 1),
        ),
    ] {
        for is_changed in [false, true] {
            store.redis.query::<()>(&cmd("FLUSHALL")).await.unwrap();
            store.redis.query::<()>(&before).await.unwrap();
            let tx = store.begin().await.unwrap();
            tx.watch(&tx.unwatched.read_all(vec![read.clone()]).await.unwrap()[0]);
            tx.write(Cmd::set("written", 1));
            if is_changed {
                store.redis.query::<()>(&change).await.unwrap();
            }

            let is_committed = store.try_commit(&tx).await.unwrap();
            let is_written: bool = store.redis.query(&Cmd::exists("written")).await.unwrap();
            assert_eq!(
                [is_committed, is_written],
                [!is_changed; 2],
                "{read:?}, then {change:?}"
            );
        }
    }
}

#[tokio::test]
async fn transactions_that_all_want_one_key_lose_no_update() {
    let Rig { store, .. } = &Rig::start().await;
    let add_one = || {
        store.transact(|tx| async move {
            let count: Option<u32> = tx.read(Cmd::get("count")).await?;
            tx.write(Cmd::set("count", count.unwrap_or(0) + 1));
            Ok(())
        })
    };
    futures::future::try_join_all((0..64).map(|_| add_one()))
        .await
        .unwrap();
    assert_eq!(
        store.redis.query::<u32>(&Cmd::get("count")).await.unwrap(),
        64
    );
}
