# All that the rig changes in a shipped job under Docker, as `nomad job run -output` prints it.

def driver(args):
  .Config.args += [args]
  | .Env += {
      AWS_ENDPOINT_URL_EC2: "http://127.0.0.1:1337",
      AWS_ENDPOINT_URL_STS: "http://127.0.0.1:1337",
      AWS_EC2_METADATA_SERVICE_ENDPOINT: "http://127.0.0.1:1338"
    };

# A privileged container cannot start where root lacks a capability. It needs only this one, and the devices.
def node:
  driver("--device-root=/instance")
  | .Config |= del(.privileged) + {
      cap_add: ["sys_admin"],
      devices: [$ENV.LOOP_DEVICES | splits(" ") | {host_path: ., container_path: .}],
      volumes: ["/run/instance:/instance"]
    };

.Job.TaskGroups[].Tasks[] |=
  if .Name == "node" then node
  elif .Name == "controller" then driver("--max-read-lag=2s", "--max-write-delay=4s")
  elif .Name == "steward" then driver(empty)
  else .Driver = "docker" | .Config.image = "localhost/workload:e2e" end

# The AWS fingerprinter is off, so clients give their zone as metadata.
| walk(if . == "${attr.platform.aws.placement.availability-zone}" then "${meta.zone}" else . end)
