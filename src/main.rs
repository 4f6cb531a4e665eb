fn main() -> std::process::ExitCode {
    zonal_csi::cli::main()
}
