"""Running the gateway in this process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

from mailgate.config.home import Home
from mailgate.gateway.api.setup import note_start
from mailgate.gateway.daemon import Gateway
from mailgate.gateway.settings import ConfigFile
from mailgate.store.store import Store
from mailgate.transports.registry import transports_of


@contextmanager
def gateway_on(home: Home, config_file: ConfigFile) -> Iterator[Gateway]:
    """A gateway that has the home to itself, and is ready to `run`. Raises ConfigError."""
    settings = config_file.current().settings
    with home.locked(), closing(Store(home.path, nullcontext)) as store:
        gateway = Gateway(store, config_file, transports_of(home, settings))
        note_start(store, settings)
        yield gateway
