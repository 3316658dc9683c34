//! Takes room under `--max-spend` for a server that is about to be launched.

use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        cost::{
            Rate,
            meter::{Meter, MeterState},
        },
        fault::Fault,
        operation::Delay,
        text,
        timing::ScaledDuration,
    },
    store::cost::cap::Reservation,
    workflows::engine::{
        context::Context,
        next::{DONE, Next, Until, Wait},
    },
};

const ASK_AGAIN_AFTER: ScaledDuration = ScaledDuration::from_secs(5);

/// The room stays taken until the server is gone, or is known never to have been made.
pub async fn reserve_spend(context: &mut Context) -> Outcome<Next> {
    let usd_per_hour = context.machine.spec.usd_per_hour;
    let launching = Meter {
        since: context.clock.now(),
        state: MeterState::Launching(Rate::from_usd(usd_per_hour)),
    };
    match context
        .store()
        .reserve_spend(&context.lease, &launching)
        .await?
    {
        Reservation::NoCap | Reservation::Granted => {}
        Reservation::Refused => {
            let price = text::usd(usd_per_hour);
            let wait = Wait::because(format!(
                "--max-spend has no room for a server at {price} an hour"
            ));
            let pause = context.scale(ASK_AGAIN_AFTER);
            return Ok(wait
                .blocked(Code::OverBudget)
                .until(Until::After(pause))
                .into());
        }
        Reservation::Uncounted => {
            let wait = Wait::because("the leader has yet to count the servers against --max-spend");
            return Ok(wait.with_code(Code::OverBudget).into());
        }
        Reservation::StaleLease => {
            return Err(Fault::transient(
                Code::StoreUnavailable,
                "the lease was lost",
            ));
        }
    }
    // A build that began with little time left would be paid for, and then fail for that alone.
    if context.journal.position.is_waiting_for(Code::OverBudget) {
        context.journal.position.waiting = None;
        context.journal.position.is_blocked = false;
        context
            .clock
            .move_deadline(Delay::SpendCap, context.time_at_step());
    }
    context.meter = Some(launching);
    Ok(DONE)
}
