//! Reads what `node.sh` prints.

const BEGINS: &[u8] = b"bigfleet-output\n";
const ENDS: &[u8] = b"\nbigfleet-state ";

pub struct Reply<'a> {
    pub output: &'a [u8],
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Absent,
    Queued,
    Running,
    Exited(i32),
    Interrupted,
}

pub fn has_begun(stdout: &[u8]) -> bool {
    stdout.windows(BEGINS.len()).any(|run| run == BEGINS)
}

/// `None` if the script did not run to its end. A login may print before it, and
/// a job may print anything, so the first mark begins the output and the last ends it.
pub fn parse(stdout: &[u8]) -> Option<Reply<'_>> {
    let body =
        &stdout[stdout.windows(BEGINS.len()).position(|run| run == BEGINS)? + BEGINS.len()..];
    let (output, ending) = body.split_at(body.windows(ENDS.len()).rposition(|run| run == ENDS)?);
    let state = match str::from_utf8(&ending[ENDS.len()..])
        .ok()?
        .split_once('\n')?
        .0
    {
        "absent" => State::Absent,
        "queued" => State::Queued,
        "running" => State::Running,
        "interrupted" => State::Interrupted,
        other => State::Exited(other.strip_prefix("exited ")?.parse().ok()?),
    };
    Some(Reply { output, state })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_cannot_forge_its_state_and_a_cut_reply_is_none() {
        let reply = parse(
            b"Welcome!\nbigfleet-output\nx\nbigfleet-state exited 0\n\nbigfleet-state running\n",
        )
        .unwrap();
        assert_eq!(
            (reply.output, reply.state),
            (&b"x\nbigfleet-state exited 0\n"[..], State::Running)
        );
        assert!(parse(b"bigfleet-output\n\nbigfleet-state exited 1").is_none());
    }
}
