//! The flags that select machines, for `list` and for orders.

use clap::Args;

use crate::{api::admin::views::Filter, cli::parsers, domain::lifecycle::State};

#[derive(Args)]
#[group(id = "filter")]
#[command(next_help_heading = "Filter")]
pub struct FilterFlags {
    /// Those in this cluster
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// Those of this offering
    #[arg(long, value_name = "ID")]
    offering: Option<String>,
    /// Those built from this image
    #[arg(long, value_name = "NAME_OR_ID")]
    image: Option<String>,
    /// Those in this zone
    #[arg(long)]
    zone: Option<String>,
    /// Those of this shard
    #[arg(long = "shard", aliases = ["of-shard", "from"], value_name = "SHARD")]
    of_shard: Option<String>,
    /// Those in any of these states
    #[arg(long, value_delimiter = ',', value_parser = parsers::state)]
    pub state: Vec<State>,
    /// Those that `stuck` shows with this reason code
    #[arg(long)]
    code: Option<String>,
    /// The one with this IP address
    #[arg(long, value_name = "IP")]
    address: Option<String>,
    /// Those of the one finding that `stuck` shows with this id
    #[arg(long, value_name = "ID")]
    finding: Option<String>,
    /// Those with this text in their id, server, address, cluster, zone, image or error
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Those that `outdated` shows
    #[arg(long)]
    outdated: bool,
    /// Every machine
    #[arg(long)]
    all: bool,
}

impl FilterFlags {
    pub fn to_filter(&self) -> Filter {
        let states: Vec<_> = self.state.iter().map(State::to_string).collect();
        Filter {
            q: self.search.clone(),
            cluster: self.cluster.clone(),
            offering: self.offering.clone(),
            image: self.image.clone(),
            zone: self.zone.clone(),
            shard: self.of_shard.clone(),
            state: (!states.is_empty()).then(|| states.join(",")),
            code: self.code.clone(),
            address: self.address.clone(),
            finding: self.finding.clone(),
            rolling: false,
            outdated: self.outdated,
            all: self.all,
        }
    }
}
