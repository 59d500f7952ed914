//! An accepted connection, which lasts until its peer ends it or tries to use it.

use ferronic::ulp::nvme;
use ferronic::{
    Access, CompletionQueue, Connection, ConnectionState, MemoryRegion, Payload, ProtectionDomain,
    QpOptions, QueuePair, ReceiveRequest, Result, SendRequest,
};
use ferronic_bindings::wire::nvme::{CommandHeader, Response, UNSUPPORTED_COMMAND};
use zerocopy::IntoBytes;

/// Room for a first message: an NVMe command with its data, or a fragment of RDS.
const MESSAGE_BYTES: usize = 8192;

pub struct Queues {
    pub qp: QueuePair,
    cq: CompletionQueue,
    message: MemoryRegion,
    nvme: Option<nvme::Queue>,
}

pub struct Guest {
    connection: Connection,
    queues: Queues,
}

impl Queues {
    pub fn new(pd: &ProtectionDomain, nvme: Option<nvme::Queue>) -> Result<Self> {
        let cq = pd.card().create_cq(2)?;
        let shape = QpOptions::default().send_depth(1).receive_depth(1).access(Access::NONE);
        let qp = pd.create_qp(&cq, &cq, &shape)?;
        let message = pd.alloc_region(MESSAGE_BYTES, Access::LOCAL_WRITE)?;
        qp.post_receive(ReceiveRequest::new(0, &message))?;
        Ok(Self { qp, cq, message, nvme })
    }
}

impl Guest {
    pub fn new(connection: Connection, queues: Queues) -> Self {
        Self { connection, queues }
    }

    /// Says whether to keep the connection, and logs why not.
    pub fn poll(&mut self) -> bool {
        let farewell = self.serve().unwrap_or_else(|error| Some(error.to_string()));
        farewell.inspect(|why| log::info!("{}: {why}", self.connection.peer())).is_none()
    }

    /// Gives the reason if the connection is over.
    fn serve(&self) -> Result<Option<String>> {
        match self.connection.state() {
            ConnectionState::Closed => return Ok(Some("disconnected".into())),
            ConnectionState::Failed(error) => return Err(error),
            _ => {}
        }
        let Queues { qp, cq, message, nvme } = &self.queues;
        while let Some(completion) = cq.poll()? {
            if !completion.ok()?.is_receive() {
                qp.post_receive(ReceiveRequest::new(0, message))?;
                continue;
            }
            self.connection.confirm()?;
            let Some(queue) = nvme else {
                return Ok(Some(
                    "disconnecting, since it sent data and `listen` takes none".into(),
                ));
            };
            // Without an answer, a host would wait a minute for its first command.
            let mut command = CommandHeader::default();
            message.read(0, command.as_mut_bytes());
            let (queue, status) = (queue.id.into(), UNSUPPORTED_COMMAND.into());
            let response = Response { queue, id: command.id, status, ..Response::default() };
            qp.post_send(SendRequest::send(Payload::inline(response.as_bytes())))?;
        }
        Ok(None)
    }
}
