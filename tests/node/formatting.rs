//! What gets formatted, and how.

use std::fs;

use tonic::Code;

use crate::rig::{FILESYSTEMS, MIB, Machine, Volume, assert_fails, run};

/// A root sector that blkid takes for an Atari partition table, with the noise around its few fields.
pub fn add_atari_table(volume: &Volume) {
    let sectors = (volume.size() / 512) as u32;
    let partition = [&[1][..], b"q7Z", &2u32.to_be_bytes(), &1000u32.to_be_bytes()].concat();
    volume.write_at(0x1c2, &[&sectors.to_be_bytes()[..], &partition].concat());
    volume.write_at(0x1f6, &[0; 8]);
    assert_eq!(volume.blkid("PTTYPE"), "atari");
}

fn ext_field(volume: &Volume, name: &str) -> String {
    let header = run("dumpe2fs", ["-h", &volume.device]);
    header.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().to_owned()
}

/// The read-only-compatible and the incompatible feature bits.
fn xfs_features(volume: &Volume) -> [u32; 2] {
    [212, 216].map(|offset| u32::from_be_bytes(volume.read_at(offset)))
}

fn set_options(volume: &mut Volume, options: &[(&str, &str)]) {
    volume.volume_context = options.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
}

#[test]
fn a_blank_volume_is_formatted_once_and_keeps_what_is_written() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    for fs_type in FILESYSTEMS {
        let volume = machine.volume(fs_type);
        plugin.set_up(&volume);
        fs::write(volume.target.join("ledger"), "42 accounts").unwrap();
        plugin.tear_down(&volume);
        assert!(!volume.target.exists() && !machine.is_mounted(&volume.staging));
        assert_eq!(volume.blkid("TYPE"), fs_type);

        plugin.set_up(&volume);
        assert!(volume.has_data(&volume.target), "{fs_type}");
    }
}

#[test]
fn no_filesystem_type_means_ext4() {
    let machine = Machine::new();
    let volume = machine.volume("");
    machine.plugin().stage(&volume).unwrap();
    assert_eq!(volume.blkid("TYPE"), "ext4");
}

#[test]
fn a_new_encrypted_volume_of_noise_is_formatted_even_if_it_looks_like_an_atari_disk() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    for looks_like_atari in [false, true] {
        let mut volume = machine.volume("ext4");
        volume.fill_with_noise();
        volume.mark_encrypted_and_new();
        if looks_like_atari {
            add_atari_table(&volume);
        }
        plugin.stage(&volume).unwrap();
        plugin.unstage(&volume).unwrap();
        run("e2fsck", ["-fn", &volume.device]);
    }
}

#[test]
fn the_tag_declares_noise_blank_or_data_whatever_ec2_says() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    volume.fill_with_noise();
    volume.mark_encrypted_and_new();
    volume.publish_context.insert("noise".into(), "data".into());
    assert_fails(plugin.stage(&volume), Code::FailedPrecondition, &["ciphertext"]);

    volume.publish_context = [("noise".into(), "blank".into())].into();
    plugin.stage(&volume).unwrap();
}

#[test]
fn the_feature_set_is_pinned_whatever_the_tools_default_to() {
    let machine = Machine::new();
    let config = machine.path("mke2fs.conf");
    let newer = "[defaults]\nbase_features = inline_data\n[fs_types]\next4 = {\nfeatures = orphan_file,fast_commit\n}\n\
                 ext3 = {\n}\nsmall = {\n}\n";
    fs::write(&config, newer).unwrap();
    let plugin = machine.plugin_with(&[], &[("MKE2FS_CONFIG", config.to_str().unwrap())]);
    let [ext4, ext3, xfs, btrfs] = FILESYSTEMS.map(|fs_type| {
        let volume = machine.volume(fs_type);
        plugin.stage(&volume).unwrap();
        plugin.unstage(&volume).unwrap();
        volume
    });
    assert_eq!(
        ext_field(&ext4, "Filesystem features"),
        "has_journal ext_attr resize_inode dir_index filetype extent 64bit flex_bg sparse_super large_file \
         huge_file dir_nlink extra_isize metadata_csum"
    );
    assert_eq!(
        ext_field(&ext3, "Filesystem features"),
        "has_journal ext_attr resize_inode dir_index filetype sparse_super large_file"
    );
    assert_eq!(ext_field(&ext4, "Reserved block count"), "0");
    // finobt, reflink and inobtcount; ftype, sparse inodes and bigtime.
    assert_eq!(xfs_features(&xfs), [0b1101, 0b1011]);
    // Mixed backrefs, extref, skinny metadata and no-holes. The kernel adds "big metadata" as it mounts.
    assert_eq!(u64::from_le_bytes(btrfs.read_at(65536 + 0xbc)) & !0x20, 0x341);
}

#[test]
fn a_tool_that_turns_on_a_newer_feature_is_reported_and_its_work_is_not_kept() {
    let machine = Machine::new();
    let (plugin, volume) = (machine.plugin(), machine.volume("xfs"));
    machine.wrap_tool("mkfs.xfs", &format!("exec $real -q -f -K -m rmapbt=1 {}", volume.device));
    for _ in 0..2 {
        assert_fails(plugin.stage(&volume), Code::Internal, &["Linux 5.10"]);
    }
    machine.unwrap_tool("mkfs.xfs");
    plugin.stage(&volume).unwrap();
    assert_eq!(xfs_features(&volume), [0b1101, 0b1011]);
}

#[test]
fn legacy_xfs_leaves_out_what_old_kernels_lack() {
    let machine = Machine::new();
    let volume = machine.volume("xfs");
    machine.plugin_with(&["--legacy-xfs=true"], &[]).stage(&volume).unwrap();
    assert_eq!(xfs_features(&volume), [0b0001, 0b0011]);
}

#[test]
fn the_incumbents_format_options_reach_mkfs() {
    let machine = Machine::new();
    let plugin = machine.plugin();
    let staged = |fs_type, options: &[(&str, &str)]| {
        let mut volume = machine.sized_volume(fs_type, 320 * MIB);
        set_options(&mut volume, options);
        plugin.stage(&volume).unwrap();
        volume
    };
    let ext3 = staged("ext3", &[("blocksize", "2048"), ("inodesize", "512"), ("numberofinodes", "4000")]);
    let fields = ["Block size", "Inode size", "Inode count"].map(|name| ext_field(&ext3, name));
    assert_eq!(fields, ["2048", "512", "4000"]);

    let ext4 = staged(
        "ext4",
        &[
            ("blocksize", "4096"),
            ("bytesperinode", "1048576"),
            ("ext4bigalloc", "true"),
            ("ext4clustersize", "16384"),
            ("ext4encryptionsupport", "true"),
        ],
    );
    assert_eq!(["Cluster size", "Inode count"].map(|name| ext_field(&ext4, name)), ["16384", "320"]);
    assert!(ext_field(&ext4, "Filesystem features").contains("encrypt"));

    let xfs = staged("xfs", &[("blocksize", "2048"), ("inodesize", "1024")]);
    assert_eq!((u32::from_be_bytes(xfs.read_at(4)), u16::from_be_bytes(xfs.read_at(104))), (2048, 1024));
}

#[test]
fn a_bad_format_option_does_not_strand_the_volume() {
    let machine = Machine::new();
    let (plugin, mut volume) = (machine.plugin(), machine.volume("ext4"));
    set_options(&mut volume, &[("blocksize", "4096 -E discard")]);
    assert_fails(plugin.stage(&volume), Code::InvalidArgument, &["blocksize"]);
    set_options(&mut volume, &[("blocksize", "banana")]);
    assert_fails(plugin.stage(&volume), Code::Internal, &["mke2fs", "banana"]);
    set_options(&mut volume, &[]);
    plugin.stage(&volume).unwrap();
}

#[test]
fn at_most_four_volumes_are_formatted_at_once() {
    let machine = Machine::new();
    let (plugin, volumes) = (machine.plugin(), [(); 8].map(|()| machine.volume("ext4")));
    let script = r#"mkdir -p $here/running/$$; ls $here/running | wc -l >>$here/counts
        sleep 0.3; $real "$@"; status=$?; rmdir $here/running/$$; exit $status"#;
    machine.wrap_tool("mke2fs", script);
    std::thread::scope(|scope| {
        for volume in &volumes {
            scope.spawn(|| plugin.stage(volume).unwrap());
        }
    });
    let counts = fs::read_to_string(machine.path("counts")).unwrap();
    let counts: Vec<u32> = counts.lines().map(|count| count.parse().unwrap()).collect();
    assert!(counts.len() == 8 && counts.iter().all(|count| *count <= 4), "{counts:?}");
}
