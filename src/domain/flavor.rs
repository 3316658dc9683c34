//! OVHcloud's flavors: their sizes, and their list prices as of 2026.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// The disk of a d2-2. We assume this size until Nova has reported a flavor's own.
pub const SMALLEST_DISK_GB: u32 = 25;

/// For a server whose flavor has no price that we know.
const UNKNOWN_USD_PER_HOUR: f64 = 1.0;
/// How the names of OVHcloud's flavors with no GPU begin: general, compute, memory, discovery, IOPS,
/// sandbox, metal and Windows.
static CPU_FAMILY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(win-)?([bcrdis][0-9]|bm|eg|hg|sp)-").expect("it is valid"));
/// A GPU family is named for its card, as in `b300-1990`.
static CARD_FAMILY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(win-)?[a-z]+[0-9]+[a-z]*(-le)?-[0-9]+").expect("it is valid"));

/// Name, vCPUs, GPUs, and euros per hour before tax.
#[rustfmt::skip]
const FLAVORS: &[(&str, u32, u32, f64)] = &[
    ("d2-2", 1, 0, 0.0104), ("d2-4", 2, 0, 0.0206), ("d2-8", 4, 0, 0.0372),
    ("b2-7", 2, 0, 0.0709), ("b2-15", 4, 0, 0.1342), ("b2-30", 8, 0, 0.2715),
    ("b2-60", 16, 0, 0.5260), ("b2-120", 32, 0, 1.033),
    ("c2-7", 2, 0, 0.1018), ("c2-15", 4, 0, 0.1976), ("c2-30", 8, 0, 0.3984),
    ("c2-60", 16, 0, 0.7790), ("c2-120", 32, 0, 1.540),
    ("r2-15", 2, 0, 0.1018), ("r2-30", 2, 0, 0.1176), ("r2-60", 4, 0, 0.2288),
    ("r2-120", 8, 0, 0.4610), ("r2-240", 16, 0, 0.9060),
    ("b3-8", 2, 0, 0.0512), ("b3-16", 4, 0, 0.1023), ("b3-32", 8, 0, 0.2046),
    ("b3-64", 16, 0, 0.4092),
    ("c3-4", 2, 0, 0.0457), ("c3-8", 4, 0, 0.0913), ("c3-16", 8, 0, 0.1825),
    ("c3-32", 16, 0, 0.3650),
    ("r3-16", 2, 0, 0.0663), ("r3-32", 4, 0, 0.1324), ("r3-64", 8, 0, 0.2648),
    ("r3-128", 16, 0, 0.5300),
    ("t1-45", 8, 1, 1.65), ("t1-90", 18, 2, 3.30), ("t1-180", 36, 4, 6.60),
    ("t1-le-45", 8, 1, 0.70), ("t1-le-90", 16, 2, 1.40), ("t1-le-180", 32, 4, 2.80),
    ("t2-45", 15, 1, 1.80), ("t2-90", 30, 2, 3.60), ("t2-180", 60, 4, 7.20),
    ("t2-le-45", 15, 1, 0.80), ("t2-le-90", 30, 2, 1.60), ("t2-le-180", 60, 4, 3.20),
    ("a10-45", 30, 1, 0.76), ("a10-90", 60, 2, 1.52), ("a10-180", 120, 4, 3.04),
    ("a100-180", 15, 1, 2.75), ("a100-360", 30, 2, 5.50), ("a100-720", 60, 4, 11.00),
    ("h100-380", 30, 1, 2.80), ("h100-760", 60, 2, 5.60), ("h100-1520", 120, 4, 11.20),
    ("l4-90", 22, 1, 0.75), ("l4-180", 45, 2, 1.50), ("l4-360", 90, 4, 3.00),
    ("l40s-90", 15, 1, 1.40), ("l40s-180", 30, 2, 2.80), ("l40s-360", 60, 4, 5.60),
    ("h200-1920", 224, 8, 42.00),
    ("rtx5000-28", 4, 1, 0.36), ("rtx5000-56", 8, 2, 0.72), ("rtx5000-84", 16, 3, 1.08),
];

/// Name, cores, GB of memory, and euros per hour before tax.
const METAL_FLAVORS: &[(&str, u32, u32, f64)] = &[
    ("bm-s1", 4, 32, 0.50),
    ("bm-m1", 8, 64, 0.85),
    ("bm-l1", 16, 128, 1.45),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub vcpus: u32,
    /// Nova counts in MiB, and gives `c2-7` 7000 of them.
    pub ram_mib: u32,
    /// 0 until Nova has reported the size.
    #[serde(default)]
    pub disk_gb: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub size: Size,
    pub gpus: u32,
    pub eur_per_hour: f64,
}

/// Looks a flavor up in the price list. A `-flex` or `-eph` flavor is the same machine with another
/// disk.
pub fn listed(flavor: &str) -> Option<Listed> {
    let name = flavor.trim_end_matches("-flex").trim_end_matches("-eph");
    let find =
        |table: &[(&'static str, u32, u32, f64)]| table.iter().copied().find(|row| row.0 == name);
    let (vcpus, ram_gb, gpus, eur_per_hour) =
        if let Some((_, cores, ram_gb, eur)) = find(METAL_FLAVORS) {
            (cores, ram_gb, 0, eur)
        } else {
            let (_, vcpus, gpus, eur) = find(FLAVORS)?;
            // The name ends with the flavor's memory in GB.
            (vcpus, name.rsplit('-').next()?.parse().ok()?, gpus, eur)
        };
    let ram_mib = ram_gb * 1000;
    Some(Listed {
        size: Size {
            vcpus,
            ram_mib,
            disk_gb: 0,
        },
        gpus,
        eur_per_hour,
    })
}

pub fn listed_names() -> impl Iterator<Item = &'static str> {
    FLAVORS.iter().chain(METAL_FLAVORS).map(|(name, ..)| *name)
}

/// In USD an hour, for a server whose offering cannot say what it costs on demand.
pub fn list_price(flavor: &str, eur_usd: f64) -> f64 {
    listed(flavor).map_or(UNKNOWN_USD_PER_HOUR, |listed| listed.eur_per_hour * eur_usd)
}

/// Whether the name is like a GPU flavor's, and we do not know how many GPUs it has.
pub fn has_unknown_gpus(flavor: &str) -> bool {
    listed(flavor).is_none() && CARD_FAMILY.is_match(flavor) && !CPU_FAMILY.is_match(flavor)
}

/// The value of a GPU flavor's `bigfleet.io/accelerator` label.
pub fn accelerator(flavor: &str) -> Option<&'static str> {
    Some(match flavor.split('-').next()? {
        "t1" => "nvidia-v100",
        "t2" => "nvidia-v100s",
        "a10" => "nvidia-a10",
        "a100" => "nvidia-a100",
        "h100" => "nvidia-h100",
        "h200" => "nvidia-h200",
        "rtx5000" => "nvidia-rtx5000",
        "l4" => "nvidia-l4",
        "l40s" => "nvidia-l40s",
        _ => return None,
    })
}
