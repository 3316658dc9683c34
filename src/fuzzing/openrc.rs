//! No file crashes the reader, and no message quotes a secret.

use std::collections::BTreeMap;

use crate::activities::openstack::credentials::openrc;

const SECRET: &str = "correct horse battery";

pub fn check(text: &str) {
    let environment = BTreeMap::from([("SECRET".into(), SECRET.into())]);
    let messages = match openrc::variables(text, environment) {
        Ok(variables) => variables.into_values().filter_map(Result::err).collect(),
        Err(why) => vec![why],
    };
    for message in messages {
        assert!(!message.contains(SECRET), "{message}");
    }

    // Any text at all can be a password, once it is in single quotes.
    let line = format!("export OS_PASSWORD='{}'", text.replace('\'', r"'\''"));
    if let Ok(variables) = openrc::variables(&line, BTreeMap::new()) {
        assert_eq!(variables["OS_PASSWORD"].as_deref(), Ok(text));
    }
}
