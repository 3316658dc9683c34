//! The answers to a shard's calls, as text or as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    api::grpc::wire,
    cli::output::{self, or_dash, say, table},
    domain::text,
};

pub fn ack(id: &str, operation_id: &str, machine: &wire::Machine) {
    say!("{id} is {} (operation {operation_id})", state_name(machine));
}

pub fn ack_json(operation_id: &str, machine: &wire::Machine) {
    output::json(&json!({ "operation_id": operation_id, "machine": to_json(machine) }));
}

pub fn machine(machine: &wire::Machine) {
    for (name, value) in fields(machine) {
        let shown = to_text(value);
        if !shown.is_empty() {
            say!("{name:<15} {}", text::printable(&shown));
        }
    }
}

pub fn machine_json(machine: &wire::Machine) {
    output::json(&to_json(machine));
}

pub fn list(machines: Vec<wire::Machine>) {
    let headings = [
        "MACHINE", "STATE", "TYPE", "ZONE", ">PRICE/H", "CLUSTER", "SERVER",
    ];
    let rows = machines.into_iter().map(|machine| {
        let state = state_name(&machine);
        [
            machine.id,
            state,
            machine.instance_type,
            machine.zone,
            text::usd(machine.price_per_hour),
            or_dash(Some(machine.cluster)),
            or_dash(machine.host.map(|host| host.r#ref)),
        ]
    });
    table("", headings, rows);
}

pub fn list_json(machines: &[wire::Machine]) {
    let values: Vec<_> = machines.iter().map(to_json).collect();
    output::json(&values);
}

fn state_name(machine: &wire::Machine) -> String {
    let name = machine.state().as_str_name();
    name.trim_start_matches("MACHINE_STATE_").into()
}

fn fields(machine: &wire::Machine) -> [(&'static str, Value); 13] {
    let host = machine
        .host
        .as_ref()
        .map(|host| BTreeMap::from([("provider", &host.provider), ("ref", &host.r#ref)]));
    let capacity_type = machine
        .capacity_type()
        .as_str_name()
        .trim_start_matches("CAPACITY_TYPE_");
    let resources = machine.resources.as_ref().map(|list| &list.resources);
    let allocatable = machine.allocatable.as_ref().map(|list| &list.resources);
    [
        ("id", json!(machine.id)),
        ("state", json!(state_name(machine))),
        ("host", json!(host)),
        ("instance_type", json!(machine.instance_type)),
        ("zone", json!(machine.zone)),
        ("capacity_type", json!(capacity_type)),
        ("price_per_hour", json!(machine.price_per_hour)),
        ("resources", json!(resources)),
        ("allocatable", json!(allocatable)),
        ("labels", json!(machine.labels)),
        ("cluster", json!(machine.cluster)),
        ("shard_metadata", json!(machine.shard_metadata)),
        ("last_error", json!(machine.last_error)),
    ]
}

fn to_json(machine: &wire::Machine) -> Value {
    fields(machine).into_iter().collect()
}

fn to_text(value: Value) -> String {
    match value {
        Value::Object(pairs) => pairs
            .iter()
            .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()))
            .collect::<Vec<_>>()
            .join(", "),
        Value::String(text) => text,
        // The price is the only number.
        Value::Number(usd) => text::usd(usd.as_f64().unwrap_or_default()),
        _ => String::new(),
    }
}
