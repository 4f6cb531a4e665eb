//! The steward's metrics.

use std::sync::LazyLock;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use super::{
    metrics,
    table::{Gauges, Labels, Table},
    usage::{Rows, ShownUsage},
};
use crate::model::InstanceState;

#[derive(Default)]
pub(crate) struct StewardMetrics {
    leading: Gauge,
    last_successes: Gauges,
    fences: Family<Labels, Counter>,
    unfenced_nodes: Gauges,
    moves: Gauges,
    unfinished_moves: Gauges,
    ended_moves: Family<Labels, Counter>,
    impaired_volumes: Gauges,
    shared_volumes: Gauges,
    unprovided_allocations: Gauges,
    created_volumes: Counter,
    volume_usage: Rows,
    growth_steps: Counter,
    set_ages: Gauges,
    set_intervals: Gauges,
    set_troubles: Gauges,
    region_snapshots: Gauges,
    snapshot_quotas: Gauges,
    unfinished_restores: Gauges,
}

/// While this exists, the process is reported as the leader.
pub(crate) struct Leading;

pub(crate) fn steward_metrics() -> &'static StewardMetrics {
    static METRICS: LazyLock<StewardMetrics> = LazyLock::new(StewardMetrics::default);
    &METRICS
}

impl StewardMetrics {
    /// Adds these to what `/metrics` serves.
    pub fn export(&self) {
        // Prometheus sees no increase in a counter that first appears with a value.
        for state in [InstanceState::Stopped, InstanceState::Terminated] {
            self.fences_of(state);
        }
        for is_moved in [true, false] {
            self.moves_ended(is_moved);
        }
        let mut registry = metrics().registry.lock();
        let ours = registry.sub_registry_with_prefix("zonal_csi_steward");
        ours.register("leader", "Whether this steward leads", self.leading.clone());
        let help = "When a loop last finished a pass without an error";
        ours.register("loop_last_success_timestamp_seconds", help, self.last_successes.clone());
        ours.register("fences", "Nodes that were fenced", self.fences.clone());
        ours.register("node_not_fenced", "A silent node that keeps its volumes", self.unfenced_nodes.clone());
        ours.register("moving_volumes", "Volumes whose move is unfinished", self.moves.clone());
        ours.register(
            "move_unfinished",
            "A claim whose move is under way or abandoned",
            self.unfinished_moves.clone(),
        );
        ours.register("move_attempts", "Attempts to move a pod's volumes", self.ended_moves.clone());
        ours.register("volume_impaired", "A volume that fails EC2's checks", self.impaired_volumes.clone());
        ours.register(
            "volume_registered_twice",
            "A claim that shares its volume",
            self.shared_volumes.clone(),
        );
        let help = "Allocations whose volumes cannot be created on demand";
        ours.register("allocations_without_volumes", help, self.unprovided_allocations.clone());
        ours.register("created_volumes", "Volumes that were created on demand", self.created_volumes.clone());
        ours.register("growth_steps", "Steps of growth that were asked for", self.growth_steps.clone());
        for (name, help, gauges) in [
            ("snapshot_set_age_seconds", "The age of a workload's newest complete set", &self.set_ages),
            (
                "snapshot_interval_seconds",
                "How often a workload's schedule asks for a set",
                &self.set_intervals,
            ),
            ("snapshot_trouble", "Something stands in the way of a schedule", &self.set_troubles),
            (
                "region_snapshots",
                "The snapshots that a region has, and is expected to have",
                &self.region_snapshots,
            ),
            ("region_snapshot_quota", "The snapshots that a region may have", &self.snapshot_quotas),
            ("restore_unfinished", "A claim whose restore was abandoned", &self.unfinished_restores),
        ] {
            ours.register(name, help, gauges.clone());
        }
        ours.register_collector(Box::new(self.volume_usage.clone()));
    }

    pub fn lead(&self) -> Leading {
        self.leading.inc();
        Leading
    }

    pub fn fences_of(&self, state: InstanceState) -> Counter {
        self.fences.get_or_create_owned(&vec![("instance_state", state.to_string())])
    }

    pub fn moves_ended(&self, is_moved: bool) -> Counter {
        let outcome = if is_moved { "moved" } else { "failed" };
        self.ended_moves.get_or_create_owned(&vec![("outcome", outcome.to_owned())])
    }

    pub(super) fn last_successes(&self) -> Table {
        Table::new(&self.last_successes)
    }

    pub fn unfenced_nodes(&self) -> Table {
        Table::new(&self.unfenced_nodes)
    }

    pub fn moving_volumes(&self) -> Table {
        Table::new(&self.moves)
    }

    pub fn unfinished_moves(&self) -> Table {
        Table::new(&self.unfinished_moves)
    }

    pub fn impaired_volumes(&self) -> Table {
        Table::new(&self.impaired_volumes)
    }

    pub fn shared_volumes(&self) -> Table {
        Table::new(&self.shared_volumes)
    }

    pub fn unprovided_allocations(&self) -> Table {
        Table::new(&self.unprovided_allocations)
    }

    pub fn volume_usage(&self) -> ShownUsage {
        ShownUsage(self.volume_usage.clone())
    }

    /// The ages, the intervals and the troubles.
    pub fn snapshot_tables(&self) -> (Table, Table, Table) {
        (Table::new(&self.set_ages), Table::new(&self.set_intervals), Table::new(&self.set_troubles))
    }

    /// The counts and the quotas.
    pub fn snapshot_quota_tables(&self) -> (Table, Table) {
        (Table::new(&self.region_snapshots), Table::new(&self.snapshot_quotas))
    }

    pub fn unfinished_restores(&self) -> Table {
        Table::new(&self.unfinished_restores)
    }

    pub fn growth_steps(&self) -> &Counter {
        &self.growth_steps
    }

    pub fn created_volumes(&self) -> &Counter {
        &self.created_volumes
    }
}

impl Drop for Leading {
    fn drop(&mut self) {
        steward_metrics().leading.dec();
    }
}
