//! Text that comes from people, or goes to them.

mod encoding;
mod figures;
mod scrubbing;
mod suggestions;

pub use self::{
    encoding::{decode, decode_secret},
    figures::{moment, some_of, span, thousands, time_of_day, usd},
    scrubbing::{is_printable, last_lines, printable, scrub, tail, without_secret},
    suggestions::near_matches,
};
