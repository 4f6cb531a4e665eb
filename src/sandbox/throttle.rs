//! EC2's token buckets.

use std::collections::BTreeMap;

use super::api::Request;
use super::model::RateLimits;
use super::resources::Millis;

struct Category {
    name: &'static str,
    size: f64,
    refill_per_second: f64,
}

fn category(request: &Request) -> Category {
    let whole_listing = || {
        let narrowing = ["Filter.1.Name", "MaxResults", "VolumeId.1", "SnapshotId.1", "InstanceId.1"];
        narrowing.iter().all(|name| request.get(name).is_none())
    };
    let (name, size, refill_per_second) = match request.action() {
        "DescribeVolumes" | "DescribeSnapshots" | "DescribeInstances" if whole_listing() => {
            ("listing", 50.0, 10.0)
        }
        _ if request.is_read() => ("read", 100.0, 20.0),
        "CreateVolume" | "DeleteVolume" | "CreateSnapshot" | "CreateSnapshots" | "DeleteSnapshot" => {
            ("resource", 100.0, 5.0)
        }
        "CreateTags" | "DeleteTags" => ("tags", 100.0, 10.0),
        _ => ("mutation", 50.0, 5.0),
    };
    Category { name, size, refill_per_second }
}

/// The tokens in each bucket, and when they were counted.
#[derive(Default)]
pub struct Buckets(BTreeMap<(&'static str, String), (f64, Millis)>);

impl Buckets {
    pub fn admit(&mut self, limits: RateLimits, request: &Request, now: Millis) -> bool {
        let category = category(request);
        let size = (category.size * limits.scale).max(1.0);
        let action = if limits.shared { "" } else { request.action() };
        let (tokens, counted_at) = self.0.entry((category.name, action.into())).or_insert((size, now));
        let seconds = now.saturating_sub(*counted_at) as f64 / 1000.0;
        *tokens = (*tokens + seconds * category.refill_per_second * limits.scale).min(size);
        *counted_at = now;
        let admitted = *tokens >= 1.0;
        if admitted {
            *tokens -= 1.0;
        }
        admitted
    }
}
