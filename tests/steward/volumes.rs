//! `volumes` lists, and calls a volume an orphan only when it can know.

use serde_json::{Value, json};
use zonal_csi::sandbox::{Fault, InstanceState, NewVolume};

use crate::{
    terminal::Terminal,
    world::{A, World, csi_volume},
};

fn in_cluster(id: &str) -> NewVolume {
    csi_volume().tag("ebs.csi.aws.com/cluster-name", id)
}

fn entry<'a>(report: &'a Value, id: &str) -> Option<&'a Value> {
    report["volumes"].as_array().unwrap().iter().find(|entry| entry["id"] == id)
}

#[tokio::test]
async fn volumes_are_shown_by_zone_with_holder_size_and_claim() {
    let world = World::new();
    let instance = world.node("n1", A);
    let held = world.claim("data", csi_volume().attached_to(&instance, "/dev/xvdaa"));
    let by_hand = world.claim("logs", NewVolume { size_gib: 200, ..NewVolume::in_zone("us-east-1b") });
    world.region.add_volume(NewVolume::in_zone(A)).unwrap();
    world.set_state(&instance, InstanceState::Stopped);

    let outcome = Terminal::with_kubernetes(&world).await.run("volumes").await;
    let expected = format!(
        "  VOLUME                    SIZE  TYPE  HOLDER                         CLAIM      NOTE\n\
         us-east-1a: 1 volume, 1 GiB\n  \
           {held}    1 GiB  gp3   {instance} (stopped)  shop/data\n\
         us-east-1b: 1 volume, 200 GiB\n  \
           {by_hand}  200 GiB  gp3   -                              shop/logs\n"
    );
    assert_eq!((outcome.code, outcome.stdout), (0, expected));
}

#[tokio::test]
async fn an_orphan_is_this_clusters_and_not_new_and_has_neither_claim_nor_holder() {
    let world = World::new();
    let add = |volume| world.region.add_volume(volume).unwrap();
    let claimed = world.claim("data", in_cluster("prod"));
    let released = world.claim("old", in_cluster("prod"));
    world.edit("persistentvolumes", "pv-old", json!({ "status": { "phase": "Released" } }));
    let (young, now) = (add(in_cluster("prod")), world.region.now());
    world.region.edit_volume(&young, |volume| volume.created_at = now).unwrap();
    let expected = [
        (claimed, Value::Null),
        (young, Value::Null),
        (add(in_cluster("prod").attached_to(&world.node("n1", A), "/dev/xvdaa")), Value::Null),
        (released, json!({ "kind": "orphan" })),
        (add(in_cluster("prod")), json!({ "kind": "orphan" })),
        (add(in_cluster("test")), json!({ "kind": "other-cluster", "cluster": "test" })),
        (add(csi_volume()), json!({ "kind": "other-cluster", "cluster": null })),
        (
            add(in_cluster("prod").tag("zonal.ebs.csi/moved-to", "vol-0a")),
            json!({ "kind": "moved", "to": "vol-0a" }),
        ),
        (add(in_cluster("prod").tag("zonal.ebs.csi/moving", A)), json!({ "kind": "moving", "to": A })),
    ];
    let terminal = Terminal::with_kubernetes(&world).await;
    for line in ["volumes", "volumes --cluster-id=prod"] {
        let (code, report) = terminal.json(line).await;
        assert_eq!(code, 3);
        for (index, (id, mark)) in expected.iter().enumerate() {
            assert_eq!(entry(&report, id).unwrap()["mark"], *mark, "{line}: case {index}");
        }
    }
    assert_eq!(world.region.calls().count("*"), world.region.calls().count("Describe*"));
}

#[tokio::test]
async fn nothing_is_an_orphan_unless_the_orchestrator_has_answered() {
    let world = World::new();
    let tagged = csi_volume().tag("kubernetes.io/created-for/pvc/namespace", "shop");
    let volume = world.region.add_volume(tagged.tag("kubernetes.io/created-for/pvc/name", "data")).unwrap();
    let (code, report) = Terminal::new(&world).await.json("volumes").await;
    let entry = entry(&report, &volume).unwrap();
    assert_eq!((code, &report["orphans_checked"]), (0, &json!(false)));
    assert_eq!((&entry["claim"], &entry["mark"]), (&json!("shop/data"), &Value::Null));

    world.api.refuse("GET persistentvolumes", true);
    let outcome = Terminal::with_kubernetes(&world).await.run("volumes").await;
    assert_eq!((outcome.code, outcome.stdout.as_str()), (1, ""));
    assert!(outcome.stderr.contains("Forbidden; to go by EC2 alone, pass --orchestrator=none"));
}

#[tokio::test]
async fn control_characters_in_a_tag_do_not_reach_the_terminal() {
    let world = World::new();
    world.region.add_volume(csi_volume().tag("CSIVolumeName", "db\u{9b}2J\nforged")).unwrap();
    let printed = Terminal::new(&world).await.run("volumes").await.stdout;
    assert!(printed.contains(r"db\u{9b}2J\nforged"), "{printed}");
}

#[tokio::test]
async fn the_copy_of_an_unfinished_move_is_no_orphan() {
    let world = World::new();
    let source = world.claim("data", csi_volume());
    let copy = world.region.add_volume(csi_volume().tag("zonal.ebs.csi/moved-from", &source)).unwrap();
    let terminal = Terminal::with_kubernetes(&world).await;
    assert_eq!(entry(&terminal.json("volumes").await.1, &copy).unwrap()["mark"]["kind"], "orphan");
    world.region.add_snapshot(&source, &[("zonal.ebs.csi/move-of", &source)]).unwrap();
    let (code, report) = terminal.json("volumes").await;
    assert_eq!((code, &entry(&report, &copy).unwrap()["mark"]), (0, &json!({ "kind": "moving", "to": A })));
}

#[tokio::test]
async fn an_impaired_volume_is_noted_and_health_that_cannot_be_read_is_not_taken_for_good() {
    let world = World::new();
    let volume = world.claim("data", csi_volume());
    world.region.edit_volume(&volume, |it| it.impaired = true).unwrap();
    let terminal = Terminal::with_kubernetes(&world).await;
    let outcome = terminal.run("volumes").await;
    assert!(outcome.code == 3 && outcome.stdout.contains("shop/data  impaired"), "{}", outcome.stdout);
    world.region.inject(Fault::error("DescribeVolumeStatus", "UnauthorizedOperation"));
    assert!(terminal.run("volumes").await.stdout.contains("impaired volumes are not marked"));
}
