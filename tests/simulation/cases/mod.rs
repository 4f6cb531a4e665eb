//! Single failures that AWS documents or its users report, each against a controller with the default bounds.

mod deadlines;
mod holders;
mod late_writes;
mod listings;
mod lost_zone;
mod new_ids;
mod rig;
mod stale_reads;
