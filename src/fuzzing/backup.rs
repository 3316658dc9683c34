//! A file that is accepted can be used, and is accepted again once it has been written out.

use std::{collections::BTreeMap, path::Path};

use crate::{
    app::state_file::{self, Document},
    domain::{go_state::GoState, server::Ownership},
    store::backup::Backup,
    workflows::recovery::machines::MachineRecovery,
};

const PROVIDER: &str = "ovh-public";

pub fn check(input: &[u8]) {
    let parse = |bytes: &[u8]| state_file::parse(Path::new("file"), bytes.to_vec(), PROVIDER);
    let written = match parse(input) {
        Ok(Document::Backup(backup)) => {
            use_backup(&backup);
            serde_json::to_vec(&backup)
        }
        Ok(Document::Go(state)) => {
            use_go_state(&state);
            serde_json::to_vec(&state)
        }
        Err(error) => return assert!(error.to_string().starts_with("file ")),
    };
    parse(&written.unwrap()).unwrap();
}

fn use_backup(backup: &Backup) {
    for (id, saved) in &backup.machines {
        saved.marks().for_each(drop);
        if let Ok(machine) = saved.machine(id) {
            assert_eq!(machine.id, *id);
            drop(crate::domain::go_state::GoMachine::of(&machine, PROVIDER));
        }
    }
}

fn use_go_state(state: &GoState) {
    let recovery = MachineRecovery {
        on_demand_prices: BTreeMap::new(),
        ownership: Ownership {
            provider: PROVIDER.into(),
            store: None,
            adopted: Vec::new(),
        },
        specs: Vec::new(),
        create_timeout: std::time::Duration::ZERO,
        eur_usd: 1.0,
        now: 0,
    };
    let imported = state.merge(&recovery, &state.servers());
    for machine in state
        .machines
        .iter()
        .filter(|machine| machine.server().is_some())
    {
        let is_kept = imported
            .iter()
            .any(|kept| kept.recovered.machine.id == machine.id());
        assert!(is_kept, "{machine:?} has a server, and was left out");
    }
}
