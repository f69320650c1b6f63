"""A network that goes on with lesser settings, and at last elsewhere, when its device fails."""

import gc
import threading
from collections.abc import Callable

from twostage._runtime.arrays import Floats, Images
from twostage._runtime.messages import log
from twostage.backbones.faults import Fault, Settings, fault_of, finite

Network = Callable[[Images], Floats]


class FallingBack:
    """Turns pixels into features. Threads may share it, and a call that fails is made again.

    `build` makes the network for some settings. `give_up` returns the one to use once no settings are left, or raises.
    """

    def __init__(
        self,
        device: str,
        settings: Settings,
        build: Callable[[Settings], Network],
        give_up: Callable[[Fault], Network],
        *,
        needs_xla: bool = False,
    ) -> None:
        self._device, self._build, self._give_up, self._needs_xla = device, build, give_up, needs_xla
        self._step: Settings | Fault = settings
        """The settings in use, or the fault that ended the last of them."""
        self._network: Network | None = None
        self._turn = threading.RLock()
        self._current()

    def _step_down(self, failed: Settings, error: Exception) -> None:
        if not (fault := fault_of(error)):
            raise error
        with self._turn:
            if self._step is not failed:  # Another thread met the same fault first.
                return
            lesser = failed.after(fault, least_batch=1, needs_xla=self._needs_xla)
            self._step, self._network = lesser or fault, None
            if lesser:
                log.warning(f"The {self._device} {fault}. Going on {lesser.change_from(failed)}.")

    def _current(self) -> tuple[Settings | Fault, Network]:
        with self._turn:
            while not self._network:
                if isinstance(self._step, Fault):
                    self._network = self._give_up(self._step)
                    break
                try:
                    self._network = self._build(self._step)
                except Exception as error:
                    self._step_down(self._step, error)
                if not self._network:
                    gc.collect()  # Keras's layers refer to each other, and hold the device's memory until collected.
            return self._step, self._network

    def __call__(self, pixels: Images) -> Floats:
        while True:
            step, network = self._current()
            if isinstance(step, Fault):
                return network(pixels)
            try:
                return finite(network(pixels))
            except Exception as error:
                self._step_down(step, error)
            del network
            gc.collect()
