//! Passes a front end's question to any worker, and the answer back. Neither needs to be durable.

use std::time::Duration;

use redis::Cmd;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    domain::{Millis, ids::nonce, millis, question::Question},
    store::{
        Result, Store,
        fields::{Field, parse_json, to_json},
    },
};

const MAX_WAITING: isize = 1000;
const ANSWER_KEPT_SECONDS: u64 = 60;

/// The error is for a person to read.
pub type Answer<T> = std::result::Result<T, String>;

#[derive(Serialize, Deserialize)]
pub struct AskedQuestion {
    pub id: String,
    pub question: Question,
    /// Nobody waits for the answer after this.
    pub expires: Millis,
}

impl Store {
    /// Gives the id under which the answer will come.
    pub async fn ask(&self, question: Question, patience: Duration) -> Result<String> {
        let asked = &AskedQuestion {
            id: nonce(),
            question,
            expires: self.now().await? + millis(patience),
        };
        self.transact(|tx| async move {
            tx.allow_when_full();
            tx.append(&tx.keys.questions(), &to_json(asked), MAX_WAITING);
            Ok(asked.id.clone())
        })
        .await
    }

    /// Takes the oldest question that somebody still waits for.
    pub async fn take_question(&self) -> Result<Option<AskedQuestion>> {
        let take = Cmd::lpop(self.keys.questions(), None);
        while let Some(json) = self.redis.query::<Field>(&take).await? {
            if let Some(asked) = parse_json::<AskedQuestion>(Some(&json))
                && asked.expires > self.now().await?
            {
                return Ok(Some(asked));
            }
        }
        Ok(None)
    }

    pub async fn give_answer(&self, id: &str, answer: &Answer<Value>) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            tx.write(Cmd::set_ex(
                tx.keys.answer(id),
                to_json(answer),
                ANSWER_KEPT_SECONDS,
            ));
            Ok(())
        })
        .await
    }

    /// `None` until a worker has answered.
    pub async fn take_answer<T: DeserializeOwned>(&self, id: &str) -> Result<Option<Answer<T>>> {
        let json: Field = self
            .redis
            .query(&Cmd::get_del(self.keys.answer(id)))
            .await?;
        Ok(parse_json(json.as_deref()))
    }
}
