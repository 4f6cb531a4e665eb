//! Generates the gRPC types from `proto/`. protox parses the files, so no protoc is needed.

/// Messages whose `secrets` a derived `Debug` would print.
const MAY_HOLD_SECRETS: &[&str] = &[
    ".csi.v1.ControllerExpandVolumeRequest",
    ".csi.v1.ControllerModifyVolumeRequest",
    ".csi.v1.ControllerPublishVolumeRequest",
    ".csi.v1.ControllerUnpublishVolumeRequest",
    ".csi.v1.CreateSnapshotRequest",
    ".csi.v1.CreateVolumeGroupSnapshotRequest",
    ".csi.v1.CreateVolumeRequest",
    ".csi.v1.DeleteSnapshotRequest",
    ".csi.v1.DeleteVolumeGroupSnapshotRequest",
    ".csi.v1.DeleteVolumeRequest",
    ".csi.v1.GetSnapshotRequest",
    ".csi.v1.GetVolumeGroupSnapshotRequest",
    ".csi.v1.ListSnapshotsRequest",
    ".csi.v1.NodeExpandVolumeRequest",
    ".csi.v1.NodePublishVolumeRequest",
    ".csi.v1.NodeStageVolumeRequest",
    ".csi.v1.ValidateVolumeCapabilitiesRequest",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["csi.proto", "registration.proto"], ["proto"])?;
    tonic_prost_build::configure()
        // Ordered maps keep messages, and so the simulation, deterministic.
        .btree_map(".")
        .skip_debug(MAY_HOLD_SECRETS.iter().copied())
        .compile_fds(descriptors)?;
    Ok(())
}
