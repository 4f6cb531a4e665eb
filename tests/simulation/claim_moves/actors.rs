//! The other people in the cluster.

use std::{convert::Infallible, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;

use super::shop::{Shop, gib};
use crate::support::cluster::{CLAIMS, VOLUMES};

/// Acts now and then, and most often just after the move has changed something.
pub async fn meddle(shop: &Shop<'_>) -> Infallible {
    let (cluster, mut last) = (shop.cluster, Vec::new());
    let (deletes, eagerness) = (cluster.chance(0.5), cluster.pick(&[0.05, 0.15, 0.4]));
    loop {
        sleep(Duration::from_millis(100)).await;
        let now = versions(shop);
        if !cluster.chance(if now == last { 0.001 } else { eagerness }) {
            last = now;
            continue;
        }
        cluster.pause_up_to(Duration::from_millis(cluster.pick(&[0, 300, 5_000]))).await;
        let name = cluster.pick(&shop.claims);
        match cluster.pick(&[0, 1, 2, 3, 4, 5]) {
            0 if deletes => {
                shop.delete_claim(&name);
                shop.delete_pod();
            }
            1 => resize(shop, &name),
            2 => shop.scale(1 - shop.replicas.get()),
            // This is what the garbage collector does for a StatefulSet with `whenScaled: Delete`.
            3 if deletes && shop.has_stateful_set && shop.replicas.get() == 0 => {
                shop.claims.iter().for_each(|name| shop.delete_claim(name));
            }
            4 if !shop.has_stateful_set => re_apply(shop),
            _ => shop.delete_pod(),
        }
        last = versions(shop);
    }
}

fn versions(shop: &Shop) -> Vec<Value> {
    [VOLUMES, CLAIMS].into_iter().flat_map(|kind| shop.api.versions(kind)).collect()
}

fn resize(shop: &Shop, name: &str) {
    if let Some(claim) = shop.api.get(CLAIMS, name).filter(|claim| claim["status"]["phase"] == "Bound") {
        let size = format!("{}Gi", gib(&claim["spec"]["resources"]["requests"]["storage"]) + 1);
        shop.edit(CLAIMS, name, json!({"spec": {"resources": {"requests": {"storage": size}}}}));
    }
}

/// Applies the manifests from before the move. A claim that exists keeps its `volumeName`, which cannot change.
fn re_apply(shop: &Shop) {
    for name in &shop.claims {
        let old = format!("pv-{name}");
        shop.apply_manifest(&old);
        if shop.api.get(CLAIMS, name).is_none() {
            shop.create_claim(name, Some(&old), shop.class);
        }
    }
}
