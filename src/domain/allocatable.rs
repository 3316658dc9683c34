//! How much of a server its pods can have.
//!
//! The shard buys by this figure. If the figure is too high, the pod that the server was bought for
//! stays Pending.

use serde::{Deserialize, Serialize};

use super::{
    flavor::Size,
    pairs::{Pairs, pairs},
    quantity,
};

/// Every kubelet reports these, and they do not come and go as a device plugin's resources do.
pub const MEASURED: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];

/// The kubelet's default.
const MAX_PODS: u64 = 110;
const MIB_PER_GIB: u64 = 1024;
/// The kernel, or a file system, takes the rest.
const USABLE_PER_THOUSAND: u64 = 925;
/// Karpenter's reserve for the system.
const SYSTEM_MEMORY_MIB: u64 = 255 + 11 * MAX_PODS;
const EVICTION_MEMORY_MIB: u64 = 100;

/// What an offering lists until one of its Nodes has been seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sizing {
    /// The flavor's whole size, since the fake has no kernel and no kubelet.
    #[default]
    Nominal,
    /// Low enough for a kubelet that keeps a generous share for the system.
    Estimated,
}

/// The smallest figures that an offering's Nodes have reported.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurement {
    /// Names what the Nodes' servers were made from. The measurement says nothing about servers
    /// that are made from anything else.
    pub source: String,
    pub allocatable: Pairs,
}

impl Sizing {
    #[expect(
        clippy::trivially_copy_pass_by_ref,
        reason = "serde passes a reference"
    )]
    pub fn is_nominal(&self) -> bool {
        *self == Self::Nominal
    }

    /// `reserved` is what the operator says that the system keeps.
    pub fn cpu_and_memory(self, size: Size, reserved: &Pairs) -> Pairs {
        let mut figures = pairs([
            ("cpu", &size.vcpus.to_string()),
            ("memory", &format!("{}Mi", size.ram_mib)),
        ]);
        if self == Self::Nominal {
            return subtract(&figures, reserved);
        }
        let ram_mib = u64::from(size.ram_mib);
        let usable_mib = (ram_mib * USABLE_PER_THOUSAND / 1000).saturating_sub(EVICTION_MEMORY_MIB);
        figures.insert("memory".into(), format!("{usable_mib}Mi"));
        // No cluster keeps over a quarter of a small server.
        let system_mib = SYSTEM_MEMORY_MIB.min(ram_mib / 4);
        let usual_reserve = pairs([
            ("cpu", &format!("{}m", system_millicores(size.vcpus))),
            ("memory", &format!("{system_mib}Mi")),
        ]);
        min_of_each(
            &subtract(&figures, &usual_reserve),
            &subtract(&figures, reserved),
        )
    }

    pub fn disk_and_pods(self, disk_gb: u32) -> Pairs {
        let mut disk_mib = u64::from(disk_gb) * MIB_PER_GIB;
        if self == Self::Estimated {
            // An image's boot partitions take a GiB. The kubelet keeps a tenth of the rest, and a
            // GiB for the system.
            let file_system_mib =
                (disk_mib * USABLE_PER_THOUSAND / 1000).saturating_sub(MIB_PER_GIB);
            disk_mib = (file_system_mib * 9 / 10).saturating_sub(MIB_PER_GIB);
        }
        pairs([
            ("ephemeral-storage", &format!("{disk_mib}Mi")),
            ("pods", &MAX_PODS.to_string()),
        ])
    }
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn system_millicores(vcpus: u32) -> u32 {
    match vcpus {
        0 | 1 => 60,
        2..=4 => 70 + (vcpus - 2) * 5,
        _ => 80 + ((vcpus - 4) * 5).div_ceil(2),
    }
}

/// Subtracts from each amount in `whole` the amount of the same name in `parts`.
pub fn subtract(whole: &Pairs, parts: &Pairs) -> Pairs {
    let mut remaining = whole.clone();
    for (name, amount) in &mut remaining {
        if let Some(part) = parts.get(name)
            && let Some(rest) = quantity::subtract(amount, part)
        {
            *amount = rest;
        }
    }
    remaining
}

/// Returns every name in either list, with the smaller of its amounts.
pub fn min_of_each(first: &Pairs, second: &Pairs) -> Pairs {
    let mut smallest = first.clone();
    for (name, amount) in second {
        let is_smaller = first
            .get(name)
            .is_none_or(|other| quantity::parse(amount) < quantity::parse(other));
        if is_smaller {
            smallest.insert(name.clone(), amount.clone());
        }
    }
    smallest
}

/// The figures to learn from a Node's `allocatable`. A kubelet that has only just started can
/// report a 0.
pub fn measure(reported: &Pairs) -> Pairs {
    let figure = |name: &str| match name {
        // Servers of one flavor differ by a few KiB.
        "memory" | "ephemeral-storage" => quantity::whole_mebibytes(reported.get(name)?),
        _ => reported.get(name).cloned(),
    };
    let mut figures = Pairs::new();
    for name in MEASURED {
        if let Some(amount) = figure(name)
            && quantity::is_positive(&amount)
        {
            figures.insert(name.to_owned(), amount);
        }
    }
    figures
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(vcpus: u32, ram_mib: u32, reserved: &Pairs) -> Vec<String> {
        let size = Size {
            vcpus,
            ram_mib,
            disk_gb: 0,
        };
        let figures = Sizing::Estimated.cpu_and_memory(size, reserved);
        figures.into_values().collect()
    }

    #[test]
    fn an_estimate_leaves_room_for_the_kernel_and_the_larger_of_two_reserves() {
        assert_eq!(estimate(1, 2000, &Pairs::new()), ["940m", "1250Mi"]);
        assert_eq!(
            estimate(2, 7000, &pairs([("memory", "512Mi")])),
            ["1930m", "4910Mi"]
        );
        assert_eq!(
            estimate(8, 30_000, &pairs([("cpu", "1"), ("memory", "4Gi")])),
            ["7", "23554Mi"]
        );
        assert_eq!(estimate(16, 60_000, &Pairs::new())[0], "15890m");
        assert_eq!(
            Sizing::Estimated.disk_and_pods(25),
            pairs([("ephemeral-storage", "19366Mi"), ("pods", "110")])
        );
    }

    #[test]
    fn a_measurement_is_rounded_down_and_leaves_out_zeros_and_devices() {
        let reported = [
            ("cpu", "1"),
            ("memory", "1870500Ki"),
            ("ephemeral-storage", "0"),
            ("nvidia.com/gpu", "1"),
        ];
        assert_eq!(
            measure(&pairs(reported)),
            pairs([("cpu", "1"), ("memory", "1826Mi")])
        );
    }
}
