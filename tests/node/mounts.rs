//! Staging, publishing and their reverses, for filesystems.

use std::{fs, io::ErrorKind, os::unix::fs::symlink, path::PathBuf};

use tonic::Code;
use zonal_csi::csi::pb::volume_capability::access_mode::Mode;

use crate::rig::{MIB, Machine, Plugin, assert_fails, run};

fn has(options: &[String], wanted: &[&str]) -> bool {
    wanted.iter().all(|option| options.iter().any(|shown| shown == option))
}

#[test]
fn every_call_can_be_repeated_through_paths_with_spaces_and_symlinks() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    let real = machine.path("real \\ dir\twith\nbreaks");
    fs::create_dir(&real).unwrap();
    symlink(&real, machine.path("alias")).unwrap();
    for fs_type in ["ext4", "btrfs"] {
        let mut volume = machine.volume(fs_type);
        for base in [machine.path("alias"), real.clone(), machine.path("alias/./")] {
            (volume.staging, volume.target) = (base.join("my staging"), base.join("pod 1/mount/"));
            plugin.set_up(&volume);
            assert_eq!([&volume.staging, &volume.target].map(|point| machine.mounts_at(point).len()), [1, 1]);
        }
        for _ in 0..2 {
            plugin.tear_down(&volume);
            assert!(!volume.target.exists() && !machine.is_mounted(&volume.staging));
        }
    }
}

#[test]
fn mount_flags_pass_through_and_their_values_stay_out_of_logs() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin_with(&["--v=5"], &[]), machine.volume("ext4"));
    volume.flags = vec!["password=hunter2".into()];
    let refusal = plugin.stage(&volume).unwrap_err();
    assert!(
        refusal.message().contains("password") && !format!("{refusal} {}", plugin.log()).contains("hunter2")
    );

    volume.flags = ["noatime", "nosuid,commit=30", "_netdev", "defaults", "discard"].map(String::from).into();
    plugin.set_up(&volume);
    plugin.set_up(&volume);
    for point in [&volume.staging, &volume.target] {
        assert!(has(&machine.mounts_at(point)[0], &["rw", "noatime", "nosuid", "commit=30", "discard"]));
    }
}

#[test]
fn the_options_that_only_the_mount_command_knows_restrict_as_they_do_there() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    for (list, restrictions) in [
        ("user,comment=db,shared", &["nosuid", "nodev", "noexec"][..]),
        ("users,exec,rshared,slave", &["nosuid", "nodev"]),
        ("owner,private", &["nosuid", "nodev"]),
        ("group,dev", &["nosuid"]),
    ] {
        let mut volume = machine.volume("ext4");
        volume.flags = vec![list.into()];
        plugin.set_up(&volume);
        let mount = &machine.mounts_at(&volume.target)[0];
        for flag in ["nosuid", "nodev", "noexec"] {
            assert_eq!(has(mount, &[flag]), restrictions.contains(&flag), "{list}: {mount:?}");
        }
    }
}

#[test]
fn an_option_that_is_added_while_a_volume_is_staged_strands_no_workload() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    volume.flags = vec!["discard".into()];
    plugin.set_up(&volume);
    volume.flags = vec!["noatime,nodiscard".into()];
    plugin.set_up(&volume);
    assert!(plugin.log().contains("staged with another setting"));

    plugin.unpublish(&volume).unwrap();
    volume.flags = vec!["noatime,noexec".into()];
    plugin.set_up(&volume);
    assert!(has(&machine.mounts_at(&volume.target)[0], &["noatime", "noexec"]));
}

#[test]
fn the_filesystem_parameter_decides_for_a_blank_volume_and_not_for_one_that_has_ext4() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    let [mut blank, mut used] = ["xfs", "ext4"].map(|fs_type| machine.volume(fs_type));
    used.format_with_data();
    for volume in [&mut blank, &mut used] {
        volume.fs_type = "";
        volume.volume_context.insert("fstype".into(), "xfs".into());
        plugin.set_up(volume);
        plugin.set_up(volume);
    }
    assert_eq!([blank.blkid("TYPE"), used.blkid("TYPE")], ["xfs", "ext4"]);
    assert!(used.has_data(&used.target));
    used.volume_context.insert("fstype".into(), "ext2".into());
    plugin.set_up(&used);
}

/// With millions of files, that would hold a pod up for many minutes.
#[test]
fn no_call_walks_the_files_of_a_volume() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    volume.flags = vec!["strictatime".into()];
    plugin.set_up(&volume);
    let (folder, long_ago) = (volume.target.join("files"), std::time::UNIX_EPOCH);
    fs::create_dir(&folder).unwrap();
    fs::File::open(&folder).unwrap().set_times(fs::FileTimes::new().set_accessed(long_ago)).unwrap();
    let was_listed = || fs::metadata(&folder).unwrap().accessed().unwrap() != long_ago;

    plugin.tear_down(&volume);
    plugin.set_up(&volume);
    plugin.stats(&volume).unwrap();
    plugin.expand(&volume, volume.size()).unwrap();
    assert!(!was_listed());
    assert_eq!((fs::read_dir(&folder).unwrap().count(), was_listed()), (0, true));
}

#[test]
fn a_repeat_that_asks_for_something_else_is_already_exists() {
    let machine = Machine::new();
    let (plugin, mut volume, mut other) = (machine.plugin(), machine.volume("ext4"), machine.volume("ext4"));
    volume.flags = vec!["discard".into()];
    plugin.set_up(&volume);
    plugin.stage(&other).unwrap();

    volume.readonly = true;
    assert_fails(plugin.publish(&volume), Code::AlreadyExists, &["ro"]);
    (volume.readonly, volume.flags) = (false, vec!["noexec".into()]);
    assert_fails(plugin.publish(&volume), Code::AlreadyExists, &["noexec"]);
    volume.flags = vec!["ro".into()];
    assert_fails(plugin.stage(&volume), Code::AlreadyExists, &["ro"]);
    volume.fs_type = "xfs";
    assert_fails(plugin.stage(&volume), Code::AlreadyExists, &["ext4", "xfs"]);
    other.target = volume.target.clone();
    assert_fails(plugin.publish(&other), Code::AlreadyExists, &["something else"]);
    other.staging = volume.staging.clone();
    assert_fails(plugin.stage(&other), Code::AlreadyExists, &["another device"]);
}

#[test]
fn a_workload_is_never_given_a_staging_path_that_is_not_its_volume() {
    let machine = Machine::new();
    let (plugin, mut volume, other) = (machine.plugin(), machine.volume("ext4"), machine.volume("ext4"));
    plugin.stage(&other).unwrap();
    for staging in [
        machine.path("missing"),
        machine.path("images"),
        machine.path(""),
        other.staging.clone(),
        PathBuf::new(),
    ] {
        volume.staging = staging;
        assert_fails(plugin.publish(&volume), Code::FailedPrecondition, &["stage"]);
        assert!(!volume.target.exists());
    }
}

#[test]
fn a_workload_is_never_given_what_hides_its_staging_mount() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    plugin.stage(&volume).unwrap();
    run("mount", ["-t", "tmpfs", "tmpfs", machine.path("staging").to_str().unwrap()]);
    fs::create_dir(&volume.staging).unwrap();
    assert_fails(plugin.publish(&volume), Code::FailedPrecondition, &["hides"]);
    assert!(!machine.is_mounted(&volume.target));
}

#[test]
fn a_reader_and_a_writer_with_staging_paths_of_their_own_are_told_to_take_turns() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    plugin.stage(&volume).unwrap();
    for mode in [Mode::SingleNodeReaderOnly, Mode::SingleNodeWriter] {
        let (earlier, own) = (volume.staging.clone(), machine.path(mode.as_str_name()));
        (volume.mode, volume.staging) = (mode, own.clone());
        assert_fails(plugin.stage(&volume), Code::FailedPrecondition, &["read-only and writable"]);
        volume.staging = earlier;
        plugin.unstage(&volume).unwrap();
        volume.staging = own;
        plugin.stage(&volume).unwrap();
    }
}

#[test]
fn read_only_modes_and_the_readonly_flag_give_read_only_mounts() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    volume.format_with_data();
    for (mode, readonly) in [
        (Mode::SingleNodeReaderOnly, false),
        (Mode::MultiNodeReaderOnly, false),
        (Mode::SingleNodeWriter, true),
    ] {
        (volume.mode, volume.readonly) = (mode, readonly);
        let before = volume.fingerprint();
        plugin.set_up(&volume);
        plugin.set_up(&volume);
        assert!(volume.has_data(&volume.target));
        assert_eq!(
            fs::write(volume.target.join("new"), "").unwrap_err().kind(),
            ErrorKind::ReadOnlyFilesystem
        );
        assert_eq!(fs::write(volume.staging.join("new"), "").is_ok(), readonly);
        plugin.tear_down(&volume);
        assert_eq!(volume.fingerprint() == before, !readonly);
        assert_eq!(fs::read_dir(volume.target.parent().unwrap()).unwrap().count(), 0);
    }
}

#[test]
fn a_read_only_publish_is_read_only_on_the_host_as_well_as_in_the_plugins_container() {
    let machine = Machine::new();
    run("mount", ["--make-shared".as_ref(), machine.path("").as_path()]);
    let mut container = machine.command("unshare".as_ref());
    container.args(["--mount", "--propagation=unchanged", env!("CARGO_BIN_EXE_zonal-csi"), "node"]);
    let (plugin, mut volume) = (machine.start(container), machine.volume("ext4"));
    (volume.readonly, volume.flags) = (true, vec!["nodev".into()]);
    plugin.set_up(&volume);
    assert!(has(&machine.mounts_at(&volume.target)[0], &["ro", "nodev"]));
    plugin.tear_down(&volume);
    assert!(!machine.is_mounted(&volume.staging));
}

#[test]
fn a_read_only_publish_that_was_interrupted_is_repaired_by_either_call() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    volume.readonly = true;
    plugin.stage(&volume).unwrap();
    let scratch = volume.target.with_extension("zonal-csi-scratch");
    for retries_publish in [false, true] {
        run("mount", ["--bind".as_ref(), "--mkdir".as_ref(), volume.staging.as_path(), &scratch]);
        if retries_publish { plugin.publish(&volume) } else { plugin.unpublish(&volume) }.unwrap();
        assert!(!scratch.exists());
    }
    assert!(has(&machine.mounts_at(&volume.target)[0], &["ro"]));
}

#[test]
fn only_the_single_writer_mode_refuses_a_second_workload() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    for fs_type in ["ext4", "block"] {
        let mut volume = machine.volume(fs_type);
        volume.mode = Mode::SingleNodeSingleWriter;
        plugin.set_up(&volume);
        plugin.publish(&volume).unwrap();
        let first = volume.target.clone();
        volume.target = first.with_file_name("second");
        assert_fails(plugin.publish(&volume), Code::FailedPrecondition, &[first.to_str().unwrap()]);
        for mode in [Mode::SingleNodeMultiWriter, Mode::SingleNodeWriter] {
            volume.mode = mode;
            plugin.publish(&volume).unwrap();
            plugin.unpublish(&volume).unwrap();
        }
        assert!(machine.is_mounted(&first));
    }
}

#[test]
fn a_busy_mount_stays_mounted_until_it_is_free() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    plugin.set_up(&volume);
    let open = [&volume.target, &volume.staging].map(|point| fs::File::open(point).unwrap());
    assert_fails(plugin.unpublish(&volume), Code::Unavailable, &["busy"]);
    assert_fails(plugin.unstage(&volume), Code::Unavailable, &["busy"]);
    assert!(machine.is_mounted(&volume.target) && machine.is_mounted(&volume.staging));
    drop(open);
    plugin.tear_down(&volume);
}

#[test]
fn a_published_volume_is_not_unstaged_but_a_second_staging_of_it_is() {
    let machine = Machine::new();
    run("mount", ["--make-shared".as_ref(), machine.path("").as_path()]);
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    plugin.set_up(&volume);
    assert_fails(plugin.unstage(&volume), Code::FailedPrecondition, &[volume.target.to_str().unwrap()]);
    assert!(machine.is_mounted(&volume.staging));

    // Nomad stages a volume once for its writers and once for its readers.
    let first = std::mem::replace(&mut volume.staging, machine.path("staging/for-readers"));
    plugin.stage(&volume).unwrap();
    plugin.unstage(&volume).unwrap();
    volume.staging = first;
    plugin.tear_down(&volume);
    assert!(!machine.is_mounted(&volume.staging));
}

#[test]
fn a_dead_mount_can_be_removed() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("xfs"));
    plugin.set_up(&volume);
    run("xfs_io", ["-x", "-c", "shutdown", volume.staging.to_str().unwrap()]);
    volume.unplug();
    fs::metadata(&volume.target).unwrap_err();
    plugin.tear_down(&volume);
    assert!(!volume.target.exists() && !machine.is_mounted(&volume.staging));
}

#[test]
fn a_volume_that_comes_back_as_another_device_replaces_its_dead_mounts() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("ext4"));
    plugin.set_up(&volume);
    volume.unplug();
    let again = machine.volume("ext4");
    again.format_with_data();
    again.set_serial(&volume.id.replace('-', ""));
    assert_fails(plugin.publish(&volume), Code::FailedPrecondition, &["stage it again"]);
    plugin.set_up(&volume);
    assert!(volume.has_data(&volume.target));
    assert_eq!(machine.mounts_at(&volume.target).len(), 1);
}

#[test]
fn removing_a_volume_that_is_not_there_succeeds_and_touches_nothing() {
    let machine = Machine::new();
    let (plugin, mounted, mut absent) = (machine.plugin(), machine.volume("ext4"), machine.volume("ext4"));
    plugin.set_up(&mounted);
    fs::create_dir_all(&absent.target).unwrap();
    fs::write(absent.target.join("ledger"), "42 accounts").unwrap();
    plugin.tear_down(&absent);
    assert!(absent.has_data(&absent.target));
    absent.target.push("ledger");
    plugin.unpublish(&absent).unwrap();
    assert!(absent.target.exists());

    (absent.staging, absent.target) = (mounted.staging.clone(), mounted.target.clone());
    for id in [absent.id.clone(), "pvc-of-another-driver".into()] {
        absent.id = id;
        plugin.tear_down(&absent);
        assert_fails(plugin.stats(&absent), Code::NotFound, &[&absent.id]);
        assert_fails(plugin.expand(&absent, 1), Code::NotFound, &[&absent.id]);
        assert!(machine.is_mounted(&mounted.staging) && machine.is_mounted(&mounted.target));
    }
    assert_fails(plugin.stage(&absent), Code::NotFound, &[&absent.id]);
}

#[test]
fn empty_or_unsupported_arguments_are_invalid() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    let all_fail = |volume: &_, word| {
        let (stats, expand) = (plugin.stats(volume).map(drop), plugin.expand(volume, 1).map(drop));
        let removals = [plugin.unstage(volume), plugin.unpublish(volume)];
        for outcome in
            [plugin.stage(volume), plugin.publish(volume), stats, expand].into_iter().chain(removals)
        {
            assert_fails(outcome, Code::InvalidArgument, &[word]);
        }
    };
    volume.fs_type = "ntfs";
    assert_fails(plugin.stage(&volume), Code::InvalidArgument, &["Windows"]);
    (volume.fs_type, volume.mode) = ("ext4", Mode::MultiNodeMultiWriter);
    assert_fails(plugin.stage(&volume), Code::InvalidArgument, &["cluster filesystem"]);
    (volume.mode, volume.staging) = (Mode::SingleNodeWriter, "relative".into());
    assert_fails(plugin.stage(&volume), Code::InvalidArgument, &["absolute"]);

    let id = std::mem::take(&mut volume.id);
    all_fail(&volume, "volume_id");
    volume.id = "local-ebs://dev/xvdf".into();
    all_fail(&volume, "node-local");
    (volume.id, volume.staging, volume.target) = (id, PathBuf::new(), PathBuf::new());
    all_fail(&volume, "path");
}

#[test]
fn an_xfs_copy_mounts_beside_its_source() {
    let machine = Machine::new();
    let (plugin, source) = (machine.plugin(), machine.volume("xfs"));
    source.format_with_data();
    let copy = machine.copy_of(&source, source.size());
    for volume in [&source, &copy] {
        plugin.set_up(volume);
        fs::write(volume.target.join("name"), &volume.id).unwrap();
    }
    for volume in [&source, &copy] {
        assert!(volume.has_data(&volume.target));
        assert_eq!(fs::read_to_string(volume.target.join("name")).unwrap(), volume.id);
    }
}

#[test]
fn mounts_that_the_incumbent_left_are_taken_over() {
    let machine = Machine::new();
    let plugin = machine.plugin_with(&["--driver-name=ebs.csi.aws.com"], &[]);
    for (fs_type, mkfs, options) in
        [("ext4", "-F -m0", "noatime,defaults"), ("xfs", "-f", "noatime,nouuid,defaults")]
    {
        let mut volume = machine.volume(fs_type);
        volume.flags = vec!["noatime".into()];
        volume.staging =
            machine.path(format!("plugins/kubernetes.io/csi/ebs.csi.aws.com/{fs_type}/globalmount"));
        volume
            .volume_context
            .insert("storage.kubernetes.io/csiProvisionerIdentity".into(), "1-ebs.csi.aws.com".into());
        let (device, staging, target) = (&volume.device, volume.staging.display(), volume.target.display());
        let as_the_incumbent_does = format!(
            "mkfs.{fs_type} {mkfs} {device} && mount --mkdir -t {fs_type} -o {options} {device} {staging} &&
             mount --mkdir -o bind {staging} {target} && mount -o bind,remount,noatime {staging} {target}"
        );
        run("sh", ["-c", &as_the_incumbent_does]);
        let writer = fs::File::create(volume.target.join("ledger")).unwrap();

        plugin.set_up(&volume);
        assert!(!plugin.stats(&volume).unwrap().volume_condition.unwrap().abnormal);
        std::io::Write::write_all(&mut { writer }, b"42 accounts").unwrap();
        plugin.tear_down(&volume);
        assert!(!machine.is_mounted(&volume.staging));
        plugin.set_up(&volume);
        assert!(volume.has_data(&volume.target));
    }
}

#[test]
fn ext2_ext3_and_ext4_stand_for_each_other_and_stay_what_they_are() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    for (found, asked) in [("ext2", ""), ("ext2", "ext3"), ("ext3", "ext4"), ("ext4", "ext3")] {
        let mut volume = machine.volume(found);
        volume.format_with_data();
        volume.resize(256 * MIB);
        volume.fs_type = asked;
        for _ in 0..2 {
            plugin.set_up(&volume);
        }
        assert!(volume.has_data(&volume.target), "{found} as {asked}");
        fs::write(volume.target.join("table"), vec![1; 70 * MIB as usize]).unwrap();
        plugin.tear_down(&volume);
        assert_eq!(volume.blkid("TYPE"), found);
    }
}

#[test]
fn a_path_that_linux_would_not_take_is_invalid_and_the_longest_that_it_takes_works() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    for path in ["a/".repeat(20_000), "a".repeat(256)].map(|tail| machine.path(tail)) {
        (volume.staging, volume.target) = (path.clone(), path);
        let (stats, expand) = (plugin.stats(&volume).map(drop), plugin.expand(&volume, 1).map(drop));
        let calls = [Plugin::stage, Plugin::publish, Plugin::unpublish, Plugin::unstage];
        for outcome in calls.map(|call| call(&plugin, &volume)).into_iter().chain([stats, expand]) {
            assert_fails(outcome, Code::InvalidArgument, &["too long"]);
        }
    }

    let room = 4095 - machine.path("").as_os_str().len();
    volume.staging = machine.path("a/".repeat(room / 2));
    volume.target = machine.path("b".repeat(255));
    plugin.set_up(&volume);
    fs::write(volume.target.join("ledger"), "42 accounts").unwrap();
    plugin.tear_down(&volume);
    assert!(!volume.target.exists());
}

#[test]
fn mount_options_that_would_not_reach_the_kernel_whole_are_invalid() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    let blank = volume.fingerprint();
    for list in ["x-note=\"a,ro".into(), "discard\0".into(), "discard,".repeat(512) + "errors=remount-ro"] {
        volume.flags = vec![list];
        assert_fails(plugin.stage(&volume), Code::InvalidArgument, &["mount option"]);
        assert_fails(plugin.publish(&volume), Code::InvalidArgument, &["mount option"]);
    }
    assert_eq!(volume.fingerprint(), blank);
}
