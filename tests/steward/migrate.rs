//! `migrate` translates what aws-ebs-csi-driver was given, and says what would differ.

use serde_json::{Value, json};

use crate::{terminal::Terminal, world::World};

const INCUMBENT: &str = "ebs.csi.aws.com";

/// Runs `migrate FLAG FILE`, with `text` in the file. Returns its exit code, and its report or else its error.
async fn from_file(flag: &str, text: &str) -> (i32, Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let line = format!("migrate --image r.example:5000/zonal {flag} {} --output json", file.path().display());
    let outcome = Terminal::new(&World::new()).await.run(&line).await;
    (outcome.code, serde_json::from_str(&outcome.stdout).unwrap_or(outcome.stderr.into()))
}

/// Each pair is the code of a finding, and words of its summary.
#[track_caller]
fn assert_finds(report: &Value, expected: &[(&str, &str)]) {
    let findings = report["findings"].as_array().unwrap();
    for (code, words) in expected {
        let is_it = |it: &&Value| it["code"] == *code && it["summary"].as_str().unwrap().contains(words);
        assert_eq!(findings.iter().filter(is_it).count(), 1, "{code} {words}: {findings:#?}");
    }
}

#[tokio::test]
async fn the_defaults_that_an_installation_relies_on_are_spelled_out() {
    let expected = json!({
        "driverName": INCUMBENT,
        "image": {"repository": "r.example:5000/zonal"},
        "awsAccessSecret": {"name": "aws-secret"},
        "controller": {
            "serviceAccount": {"name": "ebs-csi-controller-sa"},
            "tolerations": [
                {"key": "CriticalAddonsOnly", "operator": "Exists"},
                {"effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 300},
            ],
        },
        "node": {"serviceAccount": {"name": "ebs-csi-node-sa"}},
        "storageClasses": [],
        "volumeSnapshotClasses": [],
    });
    for text in [
        "",
        "null\n",
        "USER-SUPPLIED VALUES:\nnull\n",
        "aws-ebs-csi-driver: {controller: {batching: true}}\nfips: true",
        "\u{feff}# Nothing yet.\r\n---\r\ncontroller:\r\n  region:\r\n  batching: true\r\nnode: {volumeAttachLimit: 0}\r\n",
        "image: {repository: public.ecr.aws/ebs-csi-driver/aws-ebs-csi-driver, tag: v1.64.0}\nnode: {enableWindows: true}",
    ] {
        let (code, report) = from_file("--values", text).await;
        assert_eq!((code, &report["values"]), (0, &expected), "{text:?}: {report}");
    }
}

#[tokio::test]
async fn values_that_cost_more_differ_or_are_not_supported_are_named() {
    let text = r#"
        fips: true
        image: {containerRegistry: mirror.example/}
        additionalDaemonSets: {plain: {}}
        awsAccessSecret: null
        proxy: {http_proxy: "http://me:hunter2@proxy:3128"}
        controller:
          replicas: 3
          defaultFsType: ext2
          httpEndpoint: 0.0.0.0:8080
          volumeModificationFeature: {enabled: true}
          additionalArgs: [--alsologtostderr]
          env: [{name: AWS_SECRET_ACCESS_KEY, value: hunter2}]
        node:
          metadataSources: metadata-labeler
          additionalArgs: [--legacy-xfs, "false"]
        storageClasses:
          - {name: growing, parameters: {type: io2, iopsPerGB: 50, csi.storage.k8s.io/fstype: xfs}}
          - {name: fixed, parameters: {type: io2, iopsPerGB: "50", allowAutoIOPSIncreaseOnModify: "false"}}
          - {name: capital, parameters: {encrypted: "True"}}
          - {name: unsure, parameters: {encrypted: "yes"}}
    "#;
    let (code, report) = from_file("--values", text).await;
    let expected = [
        ("unknown", "controller.replicas"),
        ("unsupported", "defaultFsType"),
        ("unsupported", "VolumeAttributesClass"),
        ("unsupported", "--alsologtostderr"),
        ("unsupported", "metadata labeler"),
        ("unsupported", "StorageClass"),
        ("differs", "--legacy-xfs false"),
        ("differs", "not a validated module"),
        ("differs", "StorageClass capital"),
        ("cost", "StorageClass"),
    ];
    assert_finds(&report, &expected);
    let values = &report["values"];
    assert_eq!((code, &values["controller"]["ports"]), (3, &json!({"metrics": 8080})));
    assert_eq!(values["image"], json!({"repository": "r.example:5000/zonal"}));
    assert_eq!(values["additionalDaemonSets"], json!({"plain": {}}));
    assert_eq!(values["storageClasses"][0]["allowVolumeExpansion"], false);
    assert_eq!(values.get("awsAccessSecret"), Some(&Value::Null));
    assert!(!report.to_string().contains("hunter2"), "{report}");
}

#[tokio::test]
async fn a_file_that_holds_something_else_is_refused_with_the_cause() {
    for (flag, text, cause) in [
        ("--values", "controller:\n\tkey: hunter2", "line 2"),
        ("--values", "controller: hunter2", "controller must be a map"),
        ("--values", "ebs: {controller: {}}", "none of these values: ebs"),
        ("--values", "fips: true\n---\nfips: false", "only one document"),
        ("--values", "kind: Deployment", "does not hold Helm values"),
        ("--job", r#"job "db" { group "db" { task "db" {} } }"#, "no task with a csi_plugin"),
        (
            "--job",
            r#"job "a" { group "b" { task "c" { config { args = ["${var.mode}"] } } } }"#,
            "nomad job run -output",
        ),
    ] {
        let (code, said) = from_file(flag, text).await;
        assert!(
            code == 1 && said.to_string().contains(cause) && !said.to_string().contains("hunter2"),
            "{text}: {said}"
        );
    }
}

#[tokio::test]
async fn a_nomad_job_gives_the_same_changes_as_hcl_and_as_json() {
    let hcl = r#"job "ebs" { group "nodes" { task "plugin" {
        driver = "docker"
        config {
          image = "public.ecr.aws/ebs-csi-driver/aws-ebs-csi-driver:v1.64.0"
          args  = ["node", "--endpoint", "${CSI_ENDPOINT}", "--vmodule=aws-ebs-csi-driver", ""]
        }
        csi_plugin { id = "aws-ebs0" }
    } } }"#;
    let args = ["node", "--endpoint", "${CSI_ENDPOINT}", "--vmodule=aws-ebs-csi-driver", ""];
    let task = json!({"Name": "plugin", "Config": {"args": args}, "CSIPluginConfig": {"ID": "aws-ebs0"}});
    let other = json!({"Name": "logs", "CSIPluginConfig": null});
    let as_json = json!({"Job": {"ID": "ebs", "TaskGroups": [{"Tasks": [task, other]}]}}).to_string();
    let expected = json!([{
        "job": "ebs", "task": "plugin", "user": "root",
        "image": concat!("r.example:5000/zonal:", env!("CARGO_PKG_VERSION")),
        "args": ([&args[..], &["--driver-name=ebs.csi.aws.com"]].concat()),
    }]);
    for text in [hcl, &as_json] {
        let (code, report) = from_file("--job", text).await;
        assert_eq!((code, &report["tasks"]), (0, &expected), "{report}");
    }
}

#[tokio::test]
async fn a_job_that_may_run_another_driver_or_that_runs_no_image_is_pointed_out() {
    let job = |task: &str| {
        format!(r#"job "a" {{ group "b" {{ task "c" {{ {task} csi_plugin {{ id = "d" }} }} }} }}"#)
    };
    let (_, report) = from_file("--job", &job(r#"config { image = "amazon/aws-efs-csi-driver" }"#)).await;
    assert_finds(&report, &[("unchecked", "runs amazon/aws-efs-csi-driver")]);
    let on_host = job(r#"driver = "raw_exec" config { command = "/bin/aws-ebs-csi-driver" }"#);
    let (_, report) = from_file("--job", &on_host).await;
    assert_finds(&report, &[("differs", "command of the host")]);
    assert_eq!(report["tasks"][0].get("image"), Some(&Value::Null));
}

#[tokio::test]
async fn bash_completes_a_subcommand_and_its_flags() {
    let script = Terminal::new(&World::new()).await.run("completions bash").await.stdout;
    let typing = r#"
        complete_last() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _zonal__csi "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        complete_last zonal-csi migr; complete_last zonal-csi migrate --jo"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script + typing).unwrap();
    let output = std::process::Command::new("bash").arg(file.path()).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "migrate\n--job\n");
}

#[tokio::test]
async fn the_eks_add_on_is_read_from_its_objects_which_stay_as_they_are() {
    let world = World::new();
    let terminal = Terminal::with_kubernetes(&world).await;
    assert!(terminal.run("migrate").await.stderr.contains("runs no controller of aws-ebs-csi-driver"));

    let labels =
        json!({"app.kubernetes.io/name": "aws-ebs-csi-driver", "app.kubernetes.io/managed-by": "EKS"});
    let workload = |account: &str, args: &[&str]| {
        let env = json!([{"name": "CSI_ENDPOINT", "value": "unix:///a"}, {"name": "AWS_REGION", "value": "eu-west-1"}]);
        let pod = json!({"serviceAccountName": account, "containers": [{"name": "ebs-plugin", "args": args, "env": env}]});
        json!({"metadata": {"labels": labels}, "spec": {"replicas": 3, "selector": {}, "template": {"spec": pod}}})
    };
    let flags = [
        "controller",
        "--k8s-tag-cluster-id=prod",
        "--extra-tags=a=1,b=2",
        "--batching=true",
        "--warn-on-invalid-tag",
    ];
    world.edit_in_shop("deployments", "ebs-csi-controller", workload("made-by-eksctl", &flags));
    world.edit_in_shop(
        "daemonsets",
        "ebs-csi-node",
        workload("its-own", &["node", "--legacy-xfs=true", "--volume-attach-limit=9", "--vmodule=a=1"]),
    );
    world.edit_in_shop(
        "daemonsets",
        "ebs-csi-node-small",
        workload("its-own", &["node", "--reserved-volume-attachments=0"]),
    );
    world.edit_in_shop("serviceaccounts", "made-by-eksctl", json!({}));
    world.edit_in_shop(
        "serviceaccounts",
        "its-own",
        json!({"metadata": {"labels": labels, "annotations": {"role": "node"}}}),
    );
    world.edit(
        "storageclasses",
        "io",
        json!({"provisioner": INCUMBENT, "parameters": {"type": "io1", "iopsPerGB": "10"}}),
    );
    world.edit(
        "storageclasses",
        "efs",
        json!({"provisioner": "efs.csi.aws.com", "parameters": {"type": "io1", "iopsPerGB": "10"}}),
    );
    world.edit("storageclasses", "ebs-csi-default-sc", json!({"provisioner": INCUMBENT}));
    world.bind("cache", INCUMBENT, "local-ebs://dev/xvdf");
    let objects = || {
        ["deployments", "daemonsets", "storageclasses", "persistentvolumes"].map(|kind| world.api.all(kind))
    };
    let before = objects();

    let (code, report) = terminal.json("migrate").await;
    let (controller, node) = (&report["values"]["controller"], &report["values"]["node"]);
    for (key, expected) in [
        ("replicaCount", json!(3)),
        ("k8sTagClusterId", json!("prod")),
        ("extraVolumeTags", json!({"a": "1", "b": "2"})),
        ("additionalArgs", json!(["--warn-on-invalid-tag"])),
        ("env", json!([{"name": "AWS_REGION", "value": "eu-west-1"}])),
        ("serviceAccount", json!({"name": "made-by-eksctl", "create": false})),
    ] {
        assert_eq!(controller[key], expected, "{key}");
    }
    assert_eq!(node["serviceAccount"], json!({"name": "its-own", "annotations": {"role": "node"}}));
    let flags = |it: &Value| json!([it["legacyXFS"], it["volumeAttachLimit"], it["additionalArgs"]]);
    assert_eq!(flags(node), json!([true, 9, ["--vmodule=a=1"]]));
    let small = &report["values"]["additionalDaemonSets"]["small"];
    assert_eq!(flags(small), json!([false, -1, ["--reserved-volume-attachments=0"]]));
    assert_finds(
        &report,
        &[("cost", "StorageClass"), ("unsupported", "node-local"), ("unchecked", "lack: io.")],
    );
    assert_eq!(report["values"]["storageClasses"][0]["name"], "ebs-csi-default-sc");
    assert!(code == 3 && report["steps"].to_string().contains("delete the EKS add-on"), "{report}");
    assert_eq!(objects(), before);
}
