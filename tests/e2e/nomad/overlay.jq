# All that the rig changes in a shipped job, as `nomad job run -output` prints it.

def bounds(flags): if $has_default_timing then empty else flags end;

# Without Docker, the driver is a plain process that sees the machine's own paths.
def driver(args):
  .Driver = "raw_exec"
  | .Config = {command: $binary, args: [args]}
  | .Env += {
      AWS_ENDPOINT_URL_EC2: "http://127.0.0.1:1337",
      AWS_ENDPOINT_URL_STS: "http://127.0.0.1:1337",
      AWS_EC2_METADATA_SERVICE_ENDPOINT: "http://127.0.0.1:1338"
    };

def plugin:
  .CSIPluginConfig as $csi
  | driver(
      (.Config.args[] | if startswith("--endpoint=") then "--endpoint=${CSI_ENDPOINT}" else . end),
      if $csi.Type == "node" then "--device-root=/run/instance" else bounds("--max-read-lag=2s", "--max-write-delay=4s") end
    )
  | .CSIPluginConfig.StagePublishBaseDir = "/var/lib/nomad/client/csi/\($csi.Type)/\($csi.ID)";

def workload: .Driver = "exec" | .Config |= if .command == "/bin/sh" then del(.image) else {command: "/bin/writer"} end;

.Job.TaskGroups[].Tasks[] |=
  if .CSIPluginConfig then plugin
  elif .Name == "steward" then driver(.Config.args[])
  elif .Name == "postgres" then .
  else workload end

# The AWS fingerprinter is off, so clients give their zone as metadata.
| walk(if . == "${attr.platform.aws.placement.availability-zone}" then "${meta.zone}" else . end)
