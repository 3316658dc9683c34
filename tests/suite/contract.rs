//! BigFleet's wire contract, line by line, over gRPC.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use prost::Message;
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::support::{process::Signal, *};

async fn fenced(
    provider: &Provider,
    id: &str,
    kind: CallKind,
    (shard, epoch, sequence): (&str, i64, i64),
) -> Code {
    let call = Call {
        machine: MachineId::new(id),
        token: Token::new(shard.into(), epoch, sequence),
        request: request(kind),
    };
    provider
        .client
        .call(call)
        .await
        .map_or_else(|status| status.code(), |_| Code::Ok)
}

async fn list(
    provider: &Provider,
    states: &[State],
    max_results: i32,
    cursor: &[u8],
) -> (Vec<String>, Vec<u8>) {
    let states = states
        .iter()
        .map(|state| wire::MachineState::from(*state).into())
        .collect();
    let list = provider
        .client
        .list(wire::ListFilter {
            states,
            max_results,
            since_revision: cursor.into(),
        })
        .await
        .unwrap();
    (
        list.machines
            .into_iter()
            .map(|machine| machine.id)
            .collect(),
        list.revision,
    )
}

fn channel(provider: &Provider) -> tonic::transport::Channel {
    DialFlags {
        addr: provider.addr.clone(),
        ..DialFlags::default()
    }
    .channel()
    .unwrap()
}

async fn reflect(provider: &Provider) -> Result<prost_types::FileDescriptorProto, tonic::Status> {
    let message_request = Some(MessageRequest::FileContainingSymbol(
        "bigfleet.v1alpha1.CapacityProvider".into(),
    ));
    let asked = futures::stream::iter([ServerReflectionRequest {
        host: String::new(),
        message_request,
    }]);
    let reply = ServerReflectionClient::new(channel(provider))
        .server_reflection_info(asked)
        .await?
        .into_inner()
        .message()
        .await?;
    let Some(MessageResponse::FileDescriptorResponse(files)) = reply.unwrap().message_response
    else {
        panic!("no descriptor")
    };
    Ok(Message::decode(&*files.file_descriptor_proto[0]).unwrap())
}

#[tokio::test]
async fn reflection_shows_bigfleets_names_and_numbers() {
    let file = reflect(&Provider::fake("").await).await.unwrap();
    let short = |name: &str| name.rsplit('.').next().unwrap().to_owned();
    let messages = file.message_type.iter().map(|message| {
        let fields = message.field.iter().map(|field| {
            let kind = field
                .type_name
                .as_deref()
                .map_or_else(|| format!("{:?}", field.r#type()).to_lowercase(), short);
            let kind = if kind.ends_with("Entry") {
                "map".into()
            } else {
                format!("{}{kind}", if field.label == Some(3) { "*" } else { "" })
            };
            format!(
                "{} {}",
                field.number(),
                [field.name(), &kind].join(":").trim_end_matches(":string")
            )
        });
        format!(
            "{}: {}",
            message.name(),
            fields.collect::<Vec<_>>().join(", ")
        )
    });
    let enums = file.enum_type.iter().map(|enumeration| {
        enumeration
            .value
            .iter()
            .map(|value| format!("{}={}", value.name(), value.number()))
            .collect::<Vec<_>>()
            .join(" ")
    });
    let methods = file.service[0].method.iter().map(|method| {
        format!(
            "{}({}) {}",
            method.name(),
            short(method.input_type()),
            short(method.output_type())
        )
    });
    let found: BTreeSet<_> = messages.chain(enums).chain(methods).collect();
    let expected = [
        "Create(CreateRequest) TransitionAck",
        "Configure(ConfigureRequest) TransitionAck",
        "Drain(DrainRequest) TransitionAck",
        "Delete(DeleteRequest) TransitionAck",
        "Get(MachineRef) Machine",
        "List(ListFilter) MachineList",
        "CreateRequest: 1 machine_id, 3 shard_id, 4 shard_epoch:int64, 5 sequence_number:int64",
        "ConfigureRequest: 1 machine_id, 2 cluster_id, 3 bootstrap_blob:bytes, 4 shard_id, 5 shard_epoch:int64, \
         6 sequence_number:int64, 7 shard_metadata:map",
        "DrainRequest: 1 machine_id, 2 grace_period_seconds:int64, 3 shard_id, 4 shard_epoch:int64, 5 \
         sequence_number:int64",
        "DeleteRequest: 1 machine_id, 2 shard_id, 3 shard_epoch:int64, 4 sequence_number:int64",
        "TransitionAck: 1 operation_id, 2 machine:Machine",
        "MachineRef: 1 id",
        "ListFilter: 1 states:*MachineState, 4 max_results:int32, 5 since_revision:bytes",
        "MachineList: 1 machines:*Machine, 2 revision:bytes",
        "Machine: 1 id, 2 state:MachineState, 3 host:HostRef, 4 instance_type, 5 zone, 6 capacity_type:CapacityType, \
         7 price_per_hour:double, 8 interruption_probability:double, 9 resources:Resources, 10 labels:map, 12 \
         last_error, \
         13 allocatable:Resources, 14 cluster, 15 shard_metadata:map",
        "HostRef: 1 provider, 2 ref",
        "Resources: 1 resources:map",
        "MACHINE_STATE_UNSPECIFIED=0 MACHINE_STATE_SPECULATIVE=1 MACHINE_STATE_CREATING=2 MACHINE_STATE_IDLE=3 \
         MACHINE_STATE_CONFIGURING=4 MACHINE_STATE_CONFIGURED=5 MACHINE_STATE_DRAINING=6 MACHINE_STATE_DELETING=7 \
         MACHINE_STATE_FAILED=8",
        "CAPACITY_TYPE_UNSPECIFIED=0 CAPACITY_TYPE_BARE_METAL=1 CAPACITY_TYPE_RESERVED=2 CAPACITY_TYPE_ON_DEMAND=3 \
         CAPACITY_TYPE_SPOT=4",
    ];
    assert_eq!(found, expected.map(String::from).into());
}

#[tokio::test]
async fn health_is_served_and_reflection_can_be_turned_off() {
    let provider = Provider::fake("-reflection=false").await;
    assert_eq!(
        reflect(&provider).await.unwrap_err().code(),
        Code::Unimplemented
    );
    for service in ["", "bigfleet.v1alpha1.CapacityProvider"] {
        let health = HealthClient::new(channel(&provider))
            .check(HealthCheckRequest {
                service: service.into(),
            })
            .await
            .unwrap();
        assert_eq!(health.into_inner().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn every_record_is_whole_and_has_just_what_its_state_allows() {
    let provider = Provider::fake("--provider=acme").await;
    let [id] = provider.slots().await;
    let metadata = BTreeMap::from([
        ("nul\0".to_owned(), "é\0🚀".to_owned()),
        ("empty".into(), String::new()),
        (String::new(), "x".into()),
    ]);
    let binding = Binding {
        cluster: ClusterId::new("prod \0 ü"),
        metadata: metadata.clone(),
    };
    let check = |machine: &wire::Machine, state: State| {
        assert_eq!(
            (machine.our_state(), &*machine.instance_type, &*machine.zone),
            (Some(state), "b2-15", "SBG")
        );
        assert_eq!(
            (machine.capacity_type(), &*machine.last_error),
            (wire::CapacityType::OnDemand, "")
        );
        assert!((machine.price_per_hour - 0.1342 * 1.08).abs() < 1e-9);
        assert_eq!(
            format!("{:?}", machine.resources.as_ref().unwrap().resources),
            r#"{"cpu": "1", "memory": "2Gi"}"#
        );
        assert_eq!(
            format!("{:?}", machine.allocatable.as_ref().unwrap().resources),
            r#"{"cpu": "4", "ephemeral-storage": "25600Mi", "memory": "15000Mi", "pods": "110"}"#
        );
        let labels = r#"{"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "topology.kubernetes.io/region": "SBG"}"#;
        let mut listed = machine.labels.clone();
        assert_eq!(
            listed.remove("kubernetes.io/hostname").as_ref(),
            Some(&machine.id)
        );
        assert_eq!(format!("{listed:?}"), labels);
        assert_eq!(
            machine.host.as_ref().map(|host| &*host.provider),
            (!matches!(state, Speculative | Creating)).then_some("acme")
        );
        let is_bound = matches!(state, Configuring | Configured | Draining);
        assert_eq!(machine.cluster, if is_bound { "prod \0 ü" } else { "" });
        assert_eq!(
            machine.shard_metadata,
            if is_bound {
                metadata.clone()
            } else {
                BTreeMap::new()
            }
        );
    };
    for kind in KINDS {
        provider.all_workflows("pause").await;
        let sent = if kind == CallKind::Configure {
            Request::Configure {
                binding: binding.clone(),
                blob: Blob(vec![0, 255]),
            }
        } else {
            request(kind)
        };
        let acked = provider.call(&id, sent).await.unwrap().machine.unwrap();
        check(&acked, kind.transition().running);
        assert!(
            provider.all().await.contains(&acked),
            "a List is as new as any acknowledgement"
        );
        provider.all_workflows("resume").await;
        let rested = provider.reaches(&id, kind.transition().to).await;
        check(&rested, kind.transition().to);
        assert!(provider.all().await.contains(&rested));
    }
}

#[tokio::test]
async fn ids_are_dns_labels_whatever_the_provider_is_called() {
    let label = regex::Regex::new("^[a-z0-9]([a-z0-9-]{0,58}[a-z0-9])?$").unwrap();
    let provider = Provider::fake(&format!("--provider=Acme.Corp/{}", "x".repeat(80))).await;
    let machines = provider.all().await;
    assert_eq!(
        machines
            .iter()
            .filter(|machine| label.is_match(&machine.id))
            .map(|machine| &machine.id)
            .collect::<BTreeSet<_>>()
            .len(),
        32
    );
}

#[tokio::test]
async fn a_configure_for_another_cluster_is_no_repeat() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    provider.all_workflows("pause").await;
    let first = provider.call(&id, configure("web")).await.unwrap();
    for state in [Configuring, Configured] {
        provider.reaches(&id, state).await;
        let refusal = provider.call(&id, configure("batch")).await.unwrap_err();
        assert_eq!(refusal.code(), Code::Aborted);
        assert_has(refusal.message(), &["bound to cluster \"web\""]);
        let repeat = provider.call(&id, configure("web")).await.unwrap();
        assert_eq!(repeat.operation_id, first.operation_id);
        provider.all_workflows("resume").await;
    }
}

#[tokio::test]
async fn shape_is_checked_before_the_fence_and_moves_no_mark() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    let bound = |metadata| Request::Configure {
        binding: Binding {
            cluster: ClusterId::new("c"),
            metadata,
        },
        blob: Blob(Vec::new()),
    };
    for (machine, request, words) in [
        ("", Request::Create, "is empty"),
        (&*"x".repeat(513), Request::Delete, "limit is 512"),
        (&id, Request::Drain { grace_seconds: -1 }, "0 or more"),
        (&id, configure(""), "cluster_id is empty"),
        (&id, configure(&"c".repeat(256)), "cluster_id has 256"),
        (
            &id,
            configure_with("c", &vec![0; (4 << 20) + 1]),
            "bootstrap_blob has",
        ),
        (
            &id,
            bound(
                (0..4097)
                    .map(|at| (at.to_string(), String::new()))
                    .collect(),
            ),
            "4097 entries",
        ),
        (
            &id,
            bound([("k".into(), "v".repeat(1 << 20))].into()),
            "shard_metadata has",
        ),
    ] {
        let call = Call {
            machine: MachineId::new(machine),
            token: Token::new("s".into(), 9, 9),
            request,
        };
        let status = provider.client.call(call).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert_has(status.message(), &[words]);
    }
    assert_eq!(
        provider.client.get("").await.unwrap_err().code(),
        Code::InvalidArgument
    );
    assert_eq!(
        fenced(&provider, &id, CallKind::Create, ("s", 1, 1)).await,
        Code::Ok
    );
    provider.reaches(&id, Idle).await;
    provider
        .call(&id, configure_with("c", &vec![7; 4 << 20]))
        .await
        .unwrap();
    provider.reaches(&id, Configured).await;
}

#[tokio::test]
async fn the_fence_comes_before_existence_repeats_and_position() {
    let provider = Provider::fake("").await;
    let [a, b] = provider.slots().await;
    for (id, kind, token, expected) in [
        ("ghost", CallKind::Create, ("s", 1, 5), Code::NotFound),
        (
            "ghost",
            CallKind::Create,
            ("s", 1, 5),
            Code::FailedPrecondition,
        ),
        (&a, CallKind::Drain, ("s", 1, 5), Code::Aborted),
        (&a, CallKind::Create, ("s", 1, 5), Code::FailedPrecondition),
        (&a, CallKind::Create, ("s", 1, 6), Code::Ok),
        (&a, CallKind::Create, ("s", 1, 6), Code::FailedPrecondition),
        (&a, CallKind::Create, ("s", 0, 99), Code::FailedPrecondition),
        (&a, CallKind::Create, ("s", 2, -7), Code::Ok),
        (&a, CallKind::Create, ("another", 1, 1), Code::Ok),
        (&b, CallKind::Create, ("s", 0, 0), Code::Ok),
        (&b, CallKind::Create, ("s", 0, 0), Code::FailedPrecondition),
        (&b, CallKind::Create, ("", 0, 1), Code::Ok),
        (&b, CallKind::Create, ("", 0, 1), Code::FailedPrecondition),
        (&b, CallKind::Create, ("", 0, 0), Code::Ok),
        (&b, CallKind::Create, ("", 0, 0), Code::Ok),
    ] {
        assert_eq!(
            fenced(&provider, id, kind, token).await,
            expected,
            "{id} {kind} {token:?}"
        );
    }
    assert_eq!(
        provider.client.get("ghost").await.unwrap_err().code(),
        Code::NotFound
    );
}

#[tokio::test]
async fn racing_calls_start_one_operation_and_one_token_passes_once() {
    let provider = Provider::fake("").await;
    let [a, b] = provider.slots().await;
    let acks = join_all((0..32).map(|_| provider.send(&a, CallKind::Create))).await;
    assert_eq!(
        acks.iter()
            .map(|ack| &ack.operation_id)
            .collect::<BTreeSet<_>>()
            .len(),
        1
    );
    let codes =
        join_all((0..32).map(|_| fenced(&provider, &b, CallKind::Create, ("s", 1, 1)))).await;
    assert_eq!(codes.iter().filter(|code| **code == Code::Ok).count(), 1);

    provider.reaches(&a, Idle).await;
    provider.all_workflows("pause").await;
    let (configured, deleted) = tokio::join!(
        provider.call(&a, configure("c")),
        provider.call(&a, Request::Delete)
    );
    assert_ne!(configured.is_ok(), deleted.is_ok());
}

#[tokio::test]
async fn marks_bindings_and_operations_outlive_a_kill() {
    let folder = Folder::new();
    let mut provider = Provider::fake(&format!("--state={}", folder.path("state.json"))).await;
    let [a, b] = provider.slots().await;
    assert_eq!(
        fenced(&provider, &a, CallKind::Create, ("s", 3, 3)).await,
        Code::Ok
    );
    provider.reaches(&a, Idle).await;
    let first = provider.send(&a, CallKind::Configure).await.operation_id;
    let configured = provider.reaches(&a, Configured).await;
    provider.all_workflows("pause").await;
    let in_flight = provider.send(&b, CallKind::Create).await.operation_id;
    let (_, cursor) = list(&provider, &[], 0, &[]).await;

    provider.restart(Signal::KILL, "").await;
    assert_eq!(provider.get(&a).await, configured);
    assert_eq!(
        fenced(&provider, &a, CallKind::Drain, ("s", 3, 3)).await,
        Code::FailedPrecondition
    );
    assert_eq!(
        provider.send(&a, CallKind::Configure).await.operation_id,
        first
    );
    assert_eq!(
        provider.send(&b, CallKind::Create).await.operation_id,
        in_flight
    );
    assert_eq!(
        list(&provider, &[], 0, &cursor).await.0.len(),
        32,
        "a cursor from before a restart gives everything"
    );
    provider.all_workflows("resume").await;
    provider.reaches(&b, Idle).await;
    provider.drive(&a, &[CallKind::Drain]).await;
    assert!(
        ![first, in_flight].contains(&provider.send(&a, CallKind::Configure).await.operation_id)
    );
}

#[tokio::test]
async fn each_fault_of_the_fake_ends_in_failed_with_its_reason_for_good() {
    let folder = Folder::new();
    let offerings = r#"[{"flavor": "b2-7", "region": "GRA", "count": 1, "labels": {"conformance.fault/create": "error"}},
        {"flavor": "c2-7", "region": "GRA", "count": 5}]"#;
    // A step that hangs needs a real deadline, and this one leaves a busy machine time to reach
    // that step.
    let provider = Provider::fake(&format!(
        "--configure-timeout=10s --offerings={}",
        folder.write("offerings.json", offerings)
    ))
    .await;
    let [unbuildable, ids @ ..] = provider.slots::<6>().await;
    assert_has(
        &provider.fails(&unbuildable, Request::Create).await,
        &["is in ERROR", "[server-error: "],
    );
    let faults = [
        ("fault-error", "the hook exited with status 1"),
        (
            "fault-timeout",
            "configure timed out after 10s, at step hook",
        ),
        ("fault-slow-ok", "timed out"),
        (
            "fault-readiness-block",
            "timed out after 10s, at step ready: the node is not Ready",
        ),
        ("fault-drain-error", "the drain failed"),
    ];
    join_all(ids.iter().zip(faults).map(async |(id, (cluster, words))| {
        provider.drive(id, &[CallKind::Create]).await;
        let mut failing = configure(cluster);
        if cluster == "fault-drain-error" {
            provider
                .call(
                    id,
                    std::mem::replace(&mut failing, request(CallKind::Drain)),
                )
                .await
                .unwrap();
            provider.reaches(id, Configured).await;
        }
        assert_has(&provider.fails(id, failing).await, &[words]);
    }))
    .await;

    let before = provider.all().await;
    // Long enough for fault-slow-ok's success to have come.
    provider.reconciles(8).await;
    for id in &ids {
        for kind in KINDS {
            assert_eq!(
                provider.call(id, request(kind)).await.unwrap_err().code(),
                Code::Aborted
            );
        }
    }
    let failed = |machines: Vec<wire::Machine>| {
        machines
            .into_iter()
            .filter(|machine| ids.contains(&machine.id))
            .collect::<Vec<_>>()
    };
    assert_eq!(failed(provider.all().await), failed(before));
}

#[tokio::test]
async fn a_cursor_gives_just_what_changed_and_a_bad_one_gives_everything() {
    let provider = Provider::fake("").await;
    let other = Provider::fake("").await;
    let [a, b] = provider.slots().await;
    let (_, cursor) = list(&provider, &[], 0, &[]).await;
    provider.reconciles(2).await;
    assert_eq!(
        list(&provider, &[], 0, &cursor).await,
        (Vec::new(), cursor.clone())
    );

    provider.drive(&a, &[CallKind::Create]).await;
    provider
        .drive(&b, &[CallKind::Create, CallKind::Configure])
        .await;
    assert_eq!(list(&provider, &[], 0, &cursor).await.0, [&*a, &*b]);
    assert_eq!(
        list(&provider, &[Configured, Failed], 0, &cursor).await.0,
        [&*b]
    );
    assert_eq!(list(&provider, &[Speculative], 0, &[]).await.0.len(), 30);

    let mut bad = vec![
        other.revision().await,
        b"30".to_vec(),
        vec![255; 4096],
        cursor[1..].to_vec(),
        [&cursor[..], &[0]].concat(),
    ];
    bad.extend((0..cursor.len()).map(|at| {
        cursor
            .iter()
            .enumerate()
            .map(|(place, byte)| byte ^ u8::from(place == at))
            .collect()
    }));
    for cursor in bad {
        assert_eq!(
            list(&provider, &[], 0, &cursor).await.0.len(),
            32,
            "{cursor:?}"
        );
    }
}

#[tokio::test]
async fn capped_lists_with_no_cursor_rotate_and_their_cursors_wrap_around() {
    let provider = Provider::fake("").await;
    let mut picked = BTreeSet::new();
    for round in 1..=6 {
        let (mut all, mut cursor) = list(&provider, &[Speculative], 5, &[]).await;
        picked.extend(all.clone());
        assert_eq!(picked.len(), round * 5);
        for _ in 0..7 {
            let (page, next) = list(&provider, &[Speculative], 5, &cursor).await;
            all.extend(page);
            cursor = next;
        }
        all.sort();
        assert_eq!(all, provider.ids(Speculative).await);
    }
}

#[tokio::test]
async fn a_list_of_many_thousands_is_whole() {
    let provider = Provider::fake("--seed-count=8000").await;
    assert_eq!(
        provider
            .all()
            .await
            .into_iter()
            .map(|machine| machine.id)
            .collect::<BTreeSet<_>>()
            .len(),
        8000
    );
}
