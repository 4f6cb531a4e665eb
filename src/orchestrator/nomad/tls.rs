//! TLS for the connection to Nomad, set up from the variables that the `nomad` command reads.

use std::{fs, io, path::Path};

use reqwest::{
    Certificate, ClientBuilder, Identity, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{HOST, HeaderMap, HeaderValue},
};

use crate::model::{Error, Result, quoted};

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) fn with_tls(
    mut builder: ClientBuilder,
    base: &mut Url,
    variable: Variables,
) -> Result<ClientBuilder> {
    let load = |name: &str, read: fn(&Path) -> io::Result<Vec<u8>>| {
        let unreadable =
            |path: &str, error| Error::invalid(format!("cannot read {name} {}: {error}", quoted(path)));
        variable(name).map(|path| read(path.as_ref()).map_err(|error| unreadable(&path, error))).transpose()
    };
    let file = |name| load(name, |path| fs::read(path));
    let roots = match file("NOMAD_CACERT")? {
        Some(pem) => Some(("NOMAD_CACERT", pem)),
        None => load("NOMAD_CAPATH", read_all_in)?.map(|pem| ("NOMAD_CAPATH", pem)),
    };
    if let Some((name, pem)) = roots {
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        builder = builder
            .tls_certs_only(roots.ok_or_else(|| Error::invalid(format!("{name} holds no PEM certificate")))?);
    }
    // These are the spellings of true that Go accepts.
    if variable("NOMAD_SKIP_VERIFY")
        .is_some_and(|it| ["1", "t", "T", "true", "True", "TRUE"].contains(&it.as_str()))
    {
        builder = builder.tls_danger_accept_invalid_certs(true);
    }
    if let Some(name) = variable("NOMAD_TLS_SERVER_NAME") {
        builder = with_server_name(builder, base, &name)?;
    }
    match (file("NOMAD_CLIENT_CERT")?, file("NOMAD_CLIENT_KEY")?) {
        (None, None) => Ok(builder),
        (Some(certificate), Some(key)) => Identity::from_pem(&[certificate, key].join(&b'\n'))
            .map(|identity| builder.identity(identity))
            .map_err(|_| {
                Error::invalid("NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY must hold a PEM certificate and key")
            }),
        _ => Err(Error::invalid("NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY need each other; set both")),
    }
}

fn read_all_in(directory: &Path) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_file() {
            contents.push(fs::read(path)?);
        }
    }
    Ok(contents.join(&b'\n'))
}

/// The client checks a certificate against the URL's host. So `name` takes that place, and resolves to the
/// addresses of the real host.
fn with_server_name(builder: ClientBuilder, base: &mut Url, name: &str) -> Result<ClientBuilder> {
    let (host, port) =
        (base.host_str().unwrap_or_default(), base.port_or_known_default().unwrap_or_default());
    let real = format!("{host}:{port}");
    let headers = HeaderMap::from_iter(HeaderValue::from_str(&real).map(|value| (HOST, value)));
    if base.set_host(Some(name)).is_err() || base.domain().is_none() {
        return Err(Error::invalid("NOMAD_TLS_SERVER_NAME must be a host name such as server.global.nomad"));
    }
    // A proxy would be asked for a host that does not exist.
    Ok(builder.default_headers(headers).no_proxy().dns_resolver(RealHost(real)))
}

struct RealHost(String);

impl Resolve for RealHost {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host(host).await?) as Addrs) })
    }
}
