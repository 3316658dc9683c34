//! Reads what `node.sh` prints.

const START_MARK: &[u8] = b"bigfleet-output\n";
const END_MARK: &[u8] = b"\nbigfleet-state ";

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
    stdout
        .windows(START_MARK.len())
        .any(|window| window == START_MARK)
}

/// `None` if the script did not run to its end.
///
/// A login may print text before the script does, and a job may print anything. So the output runs
/// from the first start mark to the last end mark.
pub fn parse(stdout: &[u8]) -> Option<Reply<'_>> {
    let start = stdout
        .windows(START_MARK.len())
        .position(|window| window == START_MARK)?;
    let body = &stdout[start + START_MARK.len()..];
    let end = body
        .windows(END_MARK.len())
        .rposition(|window| window == END_MARK)?;
    let output = &body[..end];
    let trailer = str::from_utf8(&body[end + END_MARK.len()..]).ok()?;
    let (state_text, _) = trailer.split_once('\n')?;
    let state = match state_text {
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
