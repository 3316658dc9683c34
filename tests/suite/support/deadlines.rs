//! Deadlines that a test reads and brings on, since a short timeout would race the steps before the
//! one under test.

use super::*;

/// A running step holds its deadline in memory, so only an operation that is between tries can be
/// changed.
const EXPIRE: &str = "
    if redis.call('HEXISTS', KEYS[1], 'lease') == 1 then return 0 end
    redis.call('HSET', KEYS[1], 'deadline', 1)
    redis.call('ZADD', ARGV[1] .. 'queue', redis.call('TIME')[1] .. '000', ARGV[2])
    redis.call('PUBLISH', ARGV[1] .. 'wake', '')
    return 1";
pub const PREFIX: &str = "bigfleet:{ovh-public}:";

impl Redis {
    /// The id of the machine's running operation.
    pub async fn operation_of(&self, id: &str) -> String {
        self.ask(&format!("HGET {PREFIX}machine:{id} operation"))
            .await
    }

    /// Waits until the machine is held up for a reason with these words, and ends its time. Gives
    /// its `last_error`.
    pub async fn times_out(&self, provider: &Provider, id: &str, words: &str) -> String {
        self.end_time(provider, id, words).await;
        provider.reaches(id, Failed).await.last_error
    }

    /// As `times_out`, whatever then becomes of the machine.
    pub async fn end_time(&self, provider: &Provider, id: &str, words: &str) {
        provider.waits_on(id, words).await;
        let operation = self.operation_of(id).await;
        let expire =
            format!("EVAL \"{EXPIRE}\" 1 {PREFIX}operation:{operation} {PREFIX} {operation}");
        until("a pause between tries", async || {
            self.ask::<bool>(&expire).await
        })
        .await;
    }

    /// From when the machine's latest call of that kind was accepted to its deadline, as that now
    /// stands.
    pub async fn time_allowed(&self, id: &str, kind: CallKind) -> Duration {
        let operation: String = self.ask(&format!("HGET {PREFIX}machine:{id} {kind}")).await;
        let (accepted, deadline): (u64, u64) = self
            .ask(&format!(
                "HMGET {PREFIX}operation:{operation} accepted deadline"
            ))
            .await;
        Duration::from_millis(deadline - accepted)
    }
}
