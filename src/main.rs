//! The `azscale` command.

fn main() -> std::process::ExitCode {
    azscale::run()
}
