//! From a range of bytes to whole GiB.

use crate::rig::*;

#[test]
fn sizes_round_up_to_gib_within_the_range() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    for (request, gib) in [
        (volume("decimal").bytes(50_000_000_000, 1_000_000_000_000), 47),
        (volume("a byte").bytes(1, 0), 1),
        (volume("a byte over").bytes(GIB + 1, 0), 2),
        (volume("exact").bytes(5 * GIB, 5 * GIB), 5),
        (volume("limit alone").bytes(0, 10_000_000_000), 9),
        (volume("empty range").bytes(0, 0), 100),
        (volume("no range").edit(|it| it.capacity_range = None), 100),
        (volume("least of its type").gib(1).with(&[("type", "st1")]), 125),
    ] {
        let (name, reply) = (request.name.clone(), driver.create(request).unwrap());
        assert_eq!(reply.capacity_bytes, gib * GIB, "{name}");
        assert_eq!(i64::from(cloud.volume(&reply.volume_id).unwrap().settings.size_gib), gib, "{name}");
    }
}

#[test]
fn a_range_that_no_volume_fits_is_refused_and_nothing_is_created() {
    let cloud = Cloud::new();
    let driver = cloud.controller();
    let decimal = volume("v").bytes(10_000_000_000, 10_000_000_000);
    assert_fails(driver.create(decimal), Code::OutOfRange, &["10GiB"]);
    for (required, limit) in [(GIB + 1, 2 * GIB - 1), (0, GIB - 1), (3 * GIB, 2 * GIB), (i64::MAX, 0)] {
        assert_fails(driver.create(volume("v").bytes(required, limit)), Code::OutOfRange, &["GiB"]);
    }
    let too_small = volume("v").bytes(GIB, 10 * GIB).with(&[("type", "st1")]);
    assert_fails(driver.create(too_small), Code::OutOfRange, &["125"]);
    assert_fails(driver.create(volume("v").bytes(-1, 0)), Code::InvalidArgument, &["negative"]);
    assert_eq!(cloud.count("CreateVolume"), 0);
}
