//! When a store may be tied to a cloud project.

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct ProjectFacts {
    pub has_project: bool,
    /// Some machine has a server, or is getting one.
    pub has_machines_in_use: bool,
    pub has_servers: bool,
    /// One of the store's servers has been seen in the new project.
    pub has_seen_a_server: bool,
}

/// A store that has servers and no project yet, as after an import, takes only a project in which
/// one of those servers has been seen.
pub fn may_take_new_project(facts: &ProjectFacts) -> bool {
    if facts.has_project {
        !facts.has_machines_in_use
    } else {
        facts.has_seen_a_server || !facts.has_servers
    }
}
