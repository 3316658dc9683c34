//! Fence marks: the latest token that each shard has sent for a machine.

use crate::domain::call::Token;

/// Flipping the sign bit makes unsigned order agree with signed order.
const SIGN: u64 = 1 << 63;

/// 32 hex digits that sort as the tokens do.
pub fn encode(token: &Token) -> String {
    let epoch = token.epoch.cast_unsigned() ^ SIGN;
    let sequence = token.sequence.cast_unsigned() ^ SIGN;
    format!("{epoch:016x}{sequence:016x}")
}

pub fn decode(shard: &str, mark: &str) -> Token {
    let number_at = |digits| {
        let unsigned = mark
            .get(digits)
            .and_then(|hex| u64::from_str_radix(hex, 16).ok());
        (unsigned.unwrap_or(SIGN) ^ SIGN).cast_signed()
    };
    Token {
        shard: shard.into(),
        epoch: number_at(0..16),
        sequence: number_at(16..32),
    }
}
