//! Text that comes from people, or goes to them.

mod encoding;
mod figures;
mod scrubbing;
mod suggestions;

pub use self::{
    encoding::{decode, decode_secret},
    figures::{count_of, format_duration, format_time, list_up_to, thousands, time_of_day, usd},
    scrubbing::{
        is_printable, last_lines, log_lines, printable, scrub, scrub_keeping_links, tail,
        without_secret,
    },
    suggestions::near_matches,
};
