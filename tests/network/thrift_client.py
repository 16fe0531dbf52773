"""Calls appendBatch on 127.0.0.1 with twenty events, and prints the status. Usage: PORT PROTOCOL"""

import sys

from thrift.protocol import TBinaryProtocol, TCompactProtocol, TProtocol
from thrift.Thrift import TMessageType, TType
from thrift.transport import TSocket, TTransport


def write_event(wire: TProtocol.TProtocolBase, body: bytes) -> None:
    wire.writeStructBegin("ThriftFlumeEvent")
    wire.writeFieldBegin("headers", TType.MAP, 1)
    wire.writeMapBegin(TType.STRING, TType.STRING, 1)
    wire.writeString("from")
    wire.writeString("python")
    wire.writeMapEnd()
    wire.writeFieldEnd()
    wire.writeFieldBegin("unknown", TType.BOOL, 40)
    wire.writeBool(True)
    wire.writeFieldEnd()
    wire.writeFieldBegin("body", TType.STRING, 2)
    wire.writeBinary(body)
    wire.writeFieldEnd()
    wire.writeFieldStop()
    wire.writeStructEnd()


def main(port: int, protocol: str) -> None:
    transport = TTransport.TFramedTransport(TSocket.TSocket("127.0.0.1", port))
    kinds = {"compact": TCompactProtocol.TCompactProtocol, "binary": TBinaryProtocol.TBinaryProtocol}
    wire = kinds[protocol](transport)
    transport.open()

    wire.writeMessageBegin("appendBatch", TMessageType.CALL, 1)
    wire.writeStructBegin("arguments")
    wire.writeFieldBegin("events", TType.LIST, 1)
    wire.writeListBegin(TType.STRUCT, 20)
    for number in range(1, 21):
        write_event(wire, str(number).encode())
    wire.writeListEnd()
    wire.writeFieldEnd()
    wire.writeFieldStop()
    wire.writeStructEnd()
    wire.writeMessageEnd()
    transport.flush()

    name, _, _ = wire.readMessageBegin()
    wire.readStructBegin()
    wire.readFieldBegin()
    print(name, wire.readI32())


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
