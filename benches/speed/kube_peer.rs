//! kube's own `Portforwarder`, as a program that embeds it would use it.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// One client, kept for every open.
pub struct KubePeer(Api<Pod>);

impl KubePeer {
    pub fn new(kubeconfig: &Path) -> Self {
        RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).unwrap();
            let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            Self(Api::default_namespaced(Client::try_from(config).unwrap()))
        })
    }

    pub fn open(&self, pod: &str, port: u16) -> KubeStream {
        let mut forwarder = RUNTIME.block_on(self.0.portforward(pod, &[port])).unwrap();
        KubeStream { stream: forwarder.take_stream(port).unwrap(), forwarder }
    }
}

pub struct KubeStream {
    stream: DuplexStream,
    forwarder: Portforwarder,
}

impl Read for KubeStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        RUNTIME.block_on(self.stream.read(buffer))
    }
}

impl Write for KubeStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        RUNTIME.block_on(self.stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for KubeStream {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}
