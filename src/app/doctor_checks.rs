//! The checks that only `doctor` makes. They print nothing.

use std::collections::BTreeSet;

use crate::{
    activities::{Cloud, Outcome, openstack::OpenStack},
    app::{scratch::Scratch, secret_keys, state_file, storage::Storage},
    config::{
        flags::{Backend, ProviderFlags},
        problems::Problems,
    },
    domain::{code::Code, fault::Fault, machine_spec::first_specs, offering::Offering},
    store::{processes::status::StoreState, redis::embedded::Embedded},
};

#[derive(Default)]
pub struct Stored {
    pub offerings: Vec<Offering>,
    pub project: Option<String>,
}

/// Returns what a shared store holds. An embedded store is not started, since starting would write.
pub async fn check_store(
    flags: &ProviderFlags,
    backend: Backend,
    scratch: &Scratch,
    problems: &mut Problems,
) -> Stored {
    if flags.storage.redis_url.is_none() {
        problems.record(Embedded::program());
        problems.record(secret_keys::read_all(&flags.storage));
        if flags.storage.data().is_none_or(|data| !data.exists()) {
            problems.record(state_file::read_go_state(flags));
        }
        return Stored::default();
    }
    let opened = Storage::open_to_serve(flags, scratch.path(), backend);
    let Some(storage) = problems.record(opened) else {
        return Stored::default();
    };
    let Some(store_state) = problems.record(storage.wait_for_redis(backend).await) else {
        return Stored::default();
    };
    if let Some(state @ (StoreState::Disputed(_) | StoreState::Incompatible(_))) = store_state {
        problems.errors.extend(state.why_unavailable());
    }
    storage.check(flags, backend, problems).await;
    let published = problems
        .record(storage.store.offerings().await)
        .unwrap_or_default();
    let project = problems
        .record(storage.store.project_in_use().await)
        .flatten();
    Stored {
        offerings: published.into_iter().map(|entry| entry.offering).collect(),
        project,
    }
}

pub async fn check_exposure(cloud: &OpenStack, offerings: &[Offering], problems: &mut Problems) {
    let mut dangers = BTreeSet::new();
    for spec in first_specs(offerings) {
        if let Some(exposure) = problems.record(cloud.exposure(&spec).await) {
            dangers.extend(exposure.danger);
        }
    }
    for danger in dangers {
        let cause = format!("an offering would be withdrawn: {danger}");
        let fault = Fault::rejected(Code::OpenSecurityGroup, cause);
        problems.errors.push(fault.to_string());
    }
}

/// Returns a warning for each quota that cannot cover every slot.
pub async fn quota_shortfalls(cloud: &OpenStack, offerings: &[Offering]) -> Outcome<Vec<String>> {
    let regions: BTreeSet<_> = offerings
        .iter()
        .map(|offering| &offering.spec.region)
        .collect();
    let mut shortfalls = Vec::new();
    for region in regions {
        let quota = cloud.quota(region).await?;
        let sizes = cloud.sizes(region).await?;
        let mut servers = 0_u64;
        let mut cores = 0_u64;
        let mut ram_mib = 0_u64;
        for offering in offerings {
            if offering.spec.region == *region
                && let Some(size) = sizes.get(&offering.spec.flavor)
            {
                let count = u64::from(offering.count);
                servers += count;
                cores += count * u64::from(size.vcpus);
                ram_mib += count * u64::from(size.ram_mib);
            }
        }
        for (unit, wanted, left) in [
            ("servers", servers, quota.instances),
            ("cores", cores, quota.cores),
            ("MiB of RAM", ram_mib, quota.ram_mib),
        ] {
            if let Some(left) = left
                && left < wanted
            {
                shortfalls.push(format!(
                    "the offerings in {region} come to {wanted} {unit}, and its quota has room \
                     for {left} more; slots that it cannot cover are not listed"
                ));
            }
        }
    }
    Ok(shortfalls)
}
