//! The six calls.

use std::{collections::HashMap, time::Duration};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::{sync::watch, time::Instant};
use tonic::{Request, Response, Status};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    identity::Access,
    list_body::ListBody,
    observe::Observer,
    paging,
    wire::{self, capacity_provider_server::CapacityProvider},
};
use crate::{
    api::ApiContext,
    domain::{
        call::{Call, check_machine_id},
        ids::{MachineId, OperationId},
        lifecycle::CallKind,
        millis,
        operation::StoredInput,
        timing::Timeouts,
    },
    store::{self, operations::accept::CallOutcome, retry::WHILE_REDIS_IS_AWAY},
};

/// A shard's own limit, for callers that name none.
const USUAL_DEADLINE: Duration = Duration::from_secs(30);

pub struct Provider {
    pub api: ApiContext,
    pub timeouts: Timeouts,
    pub access: Access,
    pub observer: Observer,
}

type Reply<T> = Result<Response<T>, Status>;

impl Provider {
    async fn mutate(
        &self,
        method: &'static str,
        request: Request<impl Into<Call>>,
    ) -> Reply<wire::TransitionAck> {
        let (give_up_at, (metadata, extensions, message)) =
            (give_up_at(&request), request.into_parts());
        let call: Call = message.into();
        let handle = async {
            self.access
                .check_mutation(&extensions, call.token.as_ref())?;
            call.validate().map_err(Status::invalid_argument)?;
            let kind = call.request.kind();
            let id = &call.machine;
            let timeout = match kind {
                CallKind::Create => self.timeouts.create,
                CallKind::Configure => self.timeouts.configure,
                CallKind::Drain => self.timeouts.drain,
                CallKind::Delete => self.timeouts.delete,
            };
            let operation = OperationId::mint();
            let input = StoredInput {
                timeout_ms: millis(timeout),
                trace: trace(),
                ..StoredInput::default()
            };
            match self
                .with_retries(give_up_at, || {
                    self.api.store.accept(&call, &operation, input.clone())
                })
                .await?
            {
                CallOutcome::Accepted(operation, machine) => {
                    tracing::Span::current().record("operation", operation.as_str());
                    let machine = Some(wire::machine(&machine, &self.api.provider));
                    Ok(Response::new(wire::TransitionAck {
                        operation_id: operation.to_string(),
                        machine,
                    }))
                }
                CallOutcome::Fenced { epoch, sequence } => {
                    Err(Status::failed_precondition(format!(
                        "the token is stale: this shard has already sent epoch {epoch}, sequence {sequence} for machine \
                     {id}. \
                     If the shard has lost its epoch file, run `bigfleet-ovh reset-fence`"
                    )))
                }
                CallOutcome::UnknownMachine => Err(not_found(id)),
                CallOutcome::OutOfPosition(state) => Err(Status::aborted(format!(
                    "machine {id} is {state}, and {method} needs it {}",
                    kind.transition().from
                ))),
            }
        };
        self.observer
            .around(method, Some(&call.machine), &metadata, handle)
            .await
    }

    /// The shard never retries, so we do, for as long as it will wait.
    async fn with_retries<T, F: Future<Output = store::Result<T>>>(
        &self,
        give_up_at: Instant,
        attempt: impl Fn() -> F,
    ) -> Result<T, Status> {
        let latest_error = watch::Sender::new(None);
        let should_retry = |error: &store::Error| {
            latest_error.send_replace(Some(error.clone()));
            !matches!(error, store::Error::Unreadable(_)) && !self.api.store_needs_a_person()
        };
        let tries = WHILE_REDIS_IS_AWAY.retry(attempt, should_retry);
        if let Ok(answered) = tokio::time::timeout_at(give_up_at, tries).await {
            return answered.map_err(|error| self.status_of(&error));
        }
        Err(match &*latest_error.borrow() {
            Some(error) => self.status_of(error),
            None => Status::unavailable("Redis did not answer in time"),
        })
    }

    fn status_of(&self, error: &store::Error) -> Status {
        match error {
            store::Error::Unreadable(why) => {
                Status::internal(format!("the machine's record is damaged: {why}"))
            }
            store::Error::Closed => Status::unavailable(
                self.api
                    .why_unavailable()
                    .unwrap_or_else(|| error.to_string()),
            ),
            store::Error::Full => Status::unavailable(error.to_string()),
            _ => Status::unavailable(format!("Redis cannot take the call: {error}")),
        }
    }
}

fn not_found(id: &MachineId) -> Status {
    Status::not_found(format!(
        "there is no machine {:?}; take an id from List",
        id.as_str()
    ))
}

/// Just before the caller does, so that it hears our reason and not its own timeout.
fn give_up_at<T>(request: &Request<T>) -> Instant {
    let asked = request.metadata().get("grpc-timeout").and_then(|value| {
        let value = value.to_str().ok()?;
        let (count, unit) = value.split_at_checked(value.len().checked_sub(1)?)?;
        let nanos = [
            ("n", 1),
            ("u", 1000),
            ("m", 1_000_000),
            ("S", 1_000_000_000),
        ]
        .into_iter()
        .find(|(name, _)| *name == unit)?
        .1;
        Some(Duration::from_nanos(
            count.parse::<u64>().ok()?.checked_mul(nanos)?,
        ))
    });
    let time = asked.unwrap_or(USUAL_DEADLINE).min(USUAL_DEADLINE);
    Instant::now() + time.saturating_sub((time / 10).min(Duration::from_millis(500)))
}

/// The `traceparent` under which workers go on with this call, if tracing is on.
fn trace() -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut carrier);
    carrier.remove("traceparent")
}

#[tonic::async_trait]
impl CapacityProvider for Provider {
    async fn create(&self, request: Request<wire::CreateRequest>) -> Reply<wire::TransitionAck> {
        self.mutate("Create", request).await
    }

    async fn configure(
        &self,
        request: Request<wire::ConfigureRequest>,
    ) -> Reply<wire::TransitionAck> {
        self.mutate("Configure", request).await
    }

    async fn drain(&self, request: Request<wire::DrainRequest>) -> Reply<wire::TransitionAck> {
        self.mutate("Drain", request).await
    }

    async fn delete(&self, request: Request<wire::DeleteRequest>) -> Reply<wire::TransitionAck> {
        self.mutate("Delete", request).await
    }

    async fn get(&self, request: Request<wire::MachineRef>) -> Reply<wire::Machine> {
        let id = MachineId::new(&request.get_ref().id);
        let handle = async {
            self.access.check_read(request.extensions())?;
            check_machine_id(&id).map_err(Status::invalid_argument)?;
            let machine = self
                .with_retries(give_up_at(&request), || self.api.store.machine(&id))
                .await?;
            Ok(Response::new(wire::machine(
                &machine.ok_or_else(|| not_found(&id))?,
                &self.api.provider,
            )))
        };
        self.observer
            .around("Get", Some(&id), request.metadata(), handle)
            .await
    }

    async fn list(&self, request: Request<wire::ListFilter>) -> Reply<wire::MachineList> {
        let handle = async {
            self.access.check_read(request.extensions())?;
            let mut cache = self
                .with_retries(give_up_at(&request), || self.api.inventory.current())
                .await?;
            let (runs, revision) = paging::select(&mut cache, request.get_ref());
            drop(cache);
            let mut response = Response::new(wire::MachineList::default());
            response
                .extensions_mut()
                .insert(ListBody::new(runs, &revision)?);
            Ok(response)
        };
        self.observer
            .around("List", None, request.metadata(), handle)
            .await
    }
}
