//! Follows a long command that runs detached on the server.

use crate::{
    activities::{JobState, Outcome},
    domain::{code::Code, fault::Fault, text},
    workflows::engine::{
        context::Context,
        next::{DONE, Next, Wait},
    },
};

/// What `timeout` exits with when it has ended the command.
const TIMED_OUT: i32 = 124;
const LINES_KEPT_OF_SUCCESS: usize = 10;
const CHARS_IN_AN_ERROR: usize = 600;

/// Done once the job has exited with 0. Its output is kept as evidence.
pub fn follow_job(context: &mut Context, job: &str, state: JobState) -> Outcome<Next> {
    let title = format!("{job} output");
    match state {
        JobState::Exited(0, output) => {
            context.keep_evidence(&title, text::tail(&output, LINES_KEPT_OF_SUCCESS));
            Ok(DONE)
        }
        JobState::Queued => {
            Ok(Wait::because(format!("the {job} waits for another job on the server")).into())
        }
        JobState::Running(output) => {
            context.keep_evidence(&title, output);
            Ok(Wait::because(format!("the {job} is running")).into())
        }
        JobState::Exited(status, output) => {
            let how = if status == TIMED_OUT {
                "timed out".into()
            } else {
                format!("exited with status {status}")
            };
            let last_lines = if output.is_empty() {
                "it printed nothing".into()
            } else {
                text::last_lines(&output, CHARS_IN_AN_ERROR)
            };
            context.keep_evidence(&title, output);
            Err(Fault::rejected(
                Code::HookFailed,
                format!("the {job} {how}: {last_lines}"),
            ))
        }
        JobState::Interrupted(output) => {
            context.keep_evidence(&title, output);
            let cause =
                format!("the {job} was cut off before it exited, and is not safe to run again");
            Err(Fault::rejected(Code::HookInterrupted, cause))
        }
        JobState::Absent => {
            let cause = format!("the {job} started, but the server has lost its record of that");
            Err(Fault::rejected(Code::HookInterrupted, cause))
        }
    }
}
