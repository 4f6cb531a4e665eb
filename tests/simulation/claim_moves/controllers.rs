//! The controllers of Kubernetes that act on claims and PersistentVolumes. Each is late by a random time.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;
use zonal_csi::{
    csi::pb::{self, controller_server::Controller as _},
    sandbox::VolumeState,
};

use super::shop::{POD, PROTECTION, RACE, Shop, gib, text};
use crate::{
    caller::Caller,
    support::cluster::{CLAIMS, VOLUMES},
};

pub async fn run(shop: &Shop<'_>) -> Infallible {
    // The PersistentVolumes that were `Retain` when their claims were deleted.
    let mut retained = BTreeSet::new();
    loop {
        shop.cluster.pause_up_to(Duration::from_millis(600)).await;
        shop.settle_races();
        keep_the_pod(shop);
        for claim in shop.api.all(CLAIMS).iter().filter(|_| shop.cluster.chance(0.7)) {
            if claim["metadata"]["deletionTimestamp"].is_string() {
                finalize(shop, claim);
            } else if claim["status"]["phase"] != "Bound" {
                bind(shop, claim);
            }
        }
        for volume in shop.api.all(VOLUMES) {
            sync_volume(shop, &volume, &mut retained);
        }
        check_the_data_exists(shop);
    }
}

fn keep_the_pod(shop: &Shop) {
    let pod = shop.api.get("pods", POD);
    if shop.replicas.get() == 0 {
        if pod.is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
            shop.delete_pod();
        }
        return;
    }
    if shop.has_stateful_set && pod.as_ref().is_none_or(|pod| pod["spec"]["nodeName"].is_null()) {
        for name in shop.claims.iter().filter(|name| shop.api.get(CLAIMS, name).is_none()) {
            shop.create_claim(name, None, None);
        }
    }
    if pod.is_none() {
        let kind = if shop.has_stateful_set { "StatefulSet" } else { "ReplicaSet" };
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": "db", "uid": "db", "controller": true});
        let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        let spec = json!({"containers": [], "volumes": Vec::from_iter(shop.claims.iter().map(volume))});
        shop.edit("pods", POD, json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}));
    }
}

fn finalize(shop: &Shop, claim: &Value) {
    let name = text(&claim["metadata"]["name"]);
    let is_used = shop.api.get("pods", POD).is_some_and(|pod| pod["spec"]["nodeName"].is_string());
    let before = claim["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
    let left: Vec<_> = before.iter().filter(|it| *it != PROTECTION || is_used).collect();
    if left.is_empty() {
        shop.api.remove(CLAIMS, name);
    } else if left.len() < before.len() {
        shop.edit(CLAIMS, name, json!({"metadata": {"finalizers": left}}));
    }
}

/// A claim that names a volume which is reserved for it binds whatever it asks for. Any other has to match.
fn bind(shop: &Shop, claim: &Value) {
    let (name, uid, spec) = (text(&claim["metadata"]["name"]), &claim["metadata"]["uid"], &claim["spec"]);
    let is_match = |volume: &Value| {
        let (offered, reserved) = (&volume["spec"], &volume["spec"]["claimRef"]);
        let fits = volume["status"].is_object()
            && offered["volumeAttributesClassName"] == spec["volumeAttributesClassName"]
            && gib(&offered["capacity"]["storage"]) >= gib(&spec["resources"]["requests"]["storage"]);
        reserved["name"] == name
            && (reserved["uid"].is_null() || reserved["uid"] == *uid)
            && if spec["volumeName"].is_null() {
                fits
            } else {
                spec["volumeName"] == volume["metadata"]["name"]
            }
    };
    let volume = match shop.api.all(VOLUMES).into_iter().find(is_match) {
        Some(volume) => text(&volume["metadata"]["name"]).to_owned(),
        None if spec["volumeName"].is_null() => {
            assert!(shop.histories.borrow()[name].may_be_empty, "promise 4: {name} gets an empty volume");
            let volume = format!("pv-{}", text(uid));
            shop.provision(&volume, name, None);
            volume
        }
        None => return,
    };
    let bound = json!({"phase": "Bound"});
    shop.edit(VOLUMES, &volume, json!({"spec": {"claimRef": {"uid": uid}}, "status": bound}));
    shop.edit(CLAIMS, name, json!({"spec": {"volumeName": volume}, "status": bound}));

    let mut histories = shop.histories.borrow_mut();
    let history = histories.get_mut(name).unwrap();
    let is_empty = volume == format!("pv-{}", text(uid));
    assert!(is_empty || !history.must_be_empty, "{name} was deleted, and has come back with {volume}");
    if is_empty {
        *history = Default::default();
    }
}

fn sync_volume(shop: &Shop, volume: &Value, retained: &mut BTreeSet<String>) {
    let (name, spec) = (text(&volume["metadata"]["name"]), &volume["spec"]);
    let (claim, uid) = (text(&spec["claimRef"]["name"]), text(&spec["claimRef"]["uid"]));
    let (deleted, is_kept) =
        (shop.deletions.borrow().get(uid).copied(), spec["persistentVolumeReclaimPolicy"] == "Retain");
    if is_kept && deleted.is_some_and(|deleted| deleted.elapsed() > RACE) {
        retained.insert(name.to_owned());
    }
    let phase = match shop.api.get(CLAIMS, claim) {
        _ if uid.is_empty() => "Available",
        Some(claim) if claim["metadata"]["uid"] == uid => "Bound",
        _ => "Released",
    };
    if volume["status"]["phase"] != phase {
        return shop.edit(VOLUMES, name, json!({"status": {"phase": phase}}));
    }
    // No provisioner deletes a static volume.
    let (region, id) = (&shop.cluster.region, text(&spec["csi"]["volumeHandle"]));
    if phase == "Released"
        && !is_kept
        && shop.has_stateful_set
        && region.volume(id).unwrap().attachments.is_empty()
    {
        assert!(deleted.is_some() && !retained.contains(name), "promise 4: the move has had {name} deleted");
        region.edit_volume(id, |volume| volume.state = VolumeState::Deleting).unwrap();
        shop.api.remove(VOLUMES, name);
        shop.histories.borrow_mut().get_mut(claim).unwrap().is_reclaimed = true;
    }
}

fn check_the_data_exists(shop: &Shop) {
    let region = &shop.cluster.region;
    let volumes = region.volumes_where(|volume| volume.is_live());
    for (name, history) in shop.histories.borrow().iter().filter(|(_, history)| !history.is_reclaimed) {
        let has_it = |id: &String| region.content(id).is_some_and(|content| content == history.acknowledged);
        assert!(
            volumes.iter().any(|volume| has_it(&volume.id)),
            "promise 4: no volume has the data of {name}"
        );
    }
}

/// Plays the resizer, through the real controller.
pub async fn resize(shop: &Shop<'_>) -> Infallible {
    let caller = Caller::loyal(shop.cluster);
    loop {
        sleep(Duration::from_secs(2)).await;
        for name in &shop.claims {
            let Some((claim, volume)) = shop.api.get(CLAIMS, name).zip(shop.volume(name)) else { continue };
            let (wanted, capacity) =
                (&claim["spec"]["resources"]["requests"]["storage"], &volume["spec"]["capacity"]["storage"]);
            if gib(wanted) <= gib(capacity) {
                continue;
            }
            let request = pb::ControllerExpandVolumeRequest {
                volume_id: text(&volume["spec"]["csi"]["volumeHandle"]).to_owned(),
                capacity_range: Some(pb::CapacityRange {
                    required_bytes: i64::from(gib(wanted)) << 30,
                    limit_bytes: 0,
                }),
                ..Default::default()
            };
            let reply = caller
                .once(caller.replica(), request, &async |csi, it| csi.controller_expand_volume(it).await)
                .await;
            let name = text(&volume["metadata"]["name"]);
            if matches!(reply, Some(Ok(_))) && shop.api.get(VOLUMES, name).is_some() {
                shop.edit(VOLUMES, name, json!({"spec": {"capacity": {"storage": wanted}}}));
            }
        }
    }
}
