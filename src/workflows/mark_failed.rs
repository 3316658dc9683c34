//! IDLE or CONFIGURED to FAILED.
//!
//! The shard drops any change that is not one legal step, so the machine first rests in DELETING or DRAINING.

use super::{
    World,
    engine::{
        context::Run,
        workflow::{End, Plan, Stepped, Until, Wait, steps},
    },
};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        ids::{MachineId, ServerId},
        lifecycle::Failure,
        operation::{Reason, Terms},
    },
};

pub const PLAN: Plan = Plan {
    steps: steps! {
        "notice" => let_the_shard_notice;
    },
    end: End::Charged,
};

/// Does nothing if the machine is held, or no longer at rest on that server.
pub async fn begin(
    world: &World,
    machine: &MachineId,
    server: &ServerId,
    failure: Failure,
    code: Code,
    cause: &str,
) -> Outcome {
    let charge = Some(Reason {
        code: Some(code),
        text: cause.into(),
    });
    let terms = Terms {
        failure: Some(failure),
        charge,
        ..Terms::default()
    };
    if world.store.condemn(machine, server, &terms).await? {
        tracing::warn!(%machine, %code, cause, "machine is on its way to FAILED");
    }
    Ok(())
}

async fn let_the_shard_notice(run: &mut Run) -> Stepped {
    let left = run
        .world
        .timing
        .shard_notice
        .saturating_sub(run.since(run.machine.since));
    if left.is_zero() {
        return Ok(());
    }
    let (code, charge) = run
        .terms
        .charge
        .as_ref()
        .map_or((None, "it is condemned"), |it| (it.code, &it.text));
    let reason = format!("{charge}; it fails once the shard has had time to see this state");
    Wait::on(reason)
        .blocked(code.unwrap_or(Code::Unreadable))
        .until(Until::After(left))
        .halt()
}
