"""The server's certificate, and the authority that its callers' must come from."""

import ssl

from batchline.options import ServerOptions
from batchline_protos.errors import SetupError


def server_context(
    options: ServerOptions, protocol: str, *, checks_callers: bool = True
) -> ssl.SSLContext | None:
    """None without TLS. `protocol` is offered through ALPN. Raises SetupError."""
    if options.tls_cert is None and options.tls_key is None and options.tls_client_ca is None:
        return None
    if not (options.tls_cert and options.tls_key):
        raise SetupError("TLS needs both --tls-cert and --tls-key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols([protocol])
    files = f"--tls-cert {options.tls_cert} and --tls-key {options.tls_key}"
    try:
        # With no password at all, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(options.tls_cert, options.tls_key, password="")
        if options.tls_client_ca is not None and checks_callers:
            files = f"--tls-client-ca {options.tls_client_ca}"
            context.load_verify_locations(options.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        problem = (
            "they don't belong together" if "MISMATCH" in str(error) else "expected PEM with no password"
        )
        raise SetupError(f"{files} can't be used: {problem}") from None
    except OSError as error:
        raise SetupError(f"{files} can't be read: {error.strerror}") from None
    return context
