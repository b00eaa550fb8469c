"""The callback that paces a training: progress, history, checkpoints and signals."""

import math
import signal
import threading
import time
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Timer
from rich.progress import Progress

from trainer.errors import InputError
from trainer.files import write_text
from trainer.progress import console
from trainer.runs import Run

COLUMNS = "step,seconds,loss,psnr,learning_rate,rays_per_s\n"
SAVE_EVERY_S = 120.0


class Supervisor(Callback):
    """On Ctrl-C or SIGTERM, training finishes its step and saves; `signalled` then holds the signal."""

    def __init__(self, run: Run) -> None:
        self.run, self.signalled, self.seconds = run, 0, 0.0
        # Noted before Lightning puts in its own, which would swallow a SIGTERM that comes after training.
        in_main = threading.current_thread() is threading.main_thread()
        self.handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
        self.recent: list[torch.Tensor] = []
        self.bar = Progress(console=console, transient=True, disable=not console.is_terminal)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        for number in self.handlers:
            signal.signal(number, self._stop)
        if trainer.is_global_zero:
            rows = self.run.history.read_text().splitlines(keepends=True)[1:] if self.run.history.exists() else []
            saved = [row for row in rows if row.endswith("\n") and int(row.split(",")[0]) <= trainer.global_step]
            write_text(self.run.history, COLUMNS + "".join(saved))
            self.bar.start()
        self.task = self.bar.add_task("Training", total=1)
        self.logged = self.saved = time.perf_counter()
        model.progress = self._progress(trainer)

    def _stop(self, number: int, _: Any) -> None:
        self.signalled = number

    @staticmethod
    def _progress(trainer: Trainer) -> float:
        """A time limit shortens the schedules, so a run that it ends has still annealed."""
        shares = [trainer.global_step / trainer.max_steps]
        for timer in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
                shares.append(timer.time_elapsed() / (timer.time_elapsed() + left))
        return min(max(shares), 1.0)

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.recent.append(torch.stack([outputs["loss"], outputs["mse"]]))
        state = [self._progress(trainer), self.signalled, time.perf_counter() - self.saved > SAVE_EVERY_S]
        if trainer.world_size > 1:  # Every process must take the same turn at the same step.
            state = trainer.strategy.all_gather(torch.tensor(state, device=model.device)).amax(0).tolist()
        model.progress, self.signalled = state[0], int(state[1]) or self.signalled

        trainer.should_stop |= bool(state[1])
        if trainer.global_step % trainer.log_every_n_steps == 0 or trainer.should_stop or model.progress >= 1:  # type: ignore[attr-defined]
            self._log(trainer, model, len(batch.rgb))
        if state[2]:
            self._save(trainer)

    def _log(self, trainer: Trainer, model: Any, rays: int) -> None:
        (loss, error), now = torch.stack(self.recent).mean(0).tolist(), time.perf_counter()
        if not math.isfinite(loss):
            raise InputError(f"Training diverged by step {trainer.global_step}. Lower --model.learning_rate.")
        self.seconds += now - self.logged
        row = {
            "seconds": self.seconds,
            "loss": loss,
            "psnr": -10 * math.log10(error + 1e-12),
            "learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
            "rays_per_s": rays * len(self.recent) * trainer.world_size / (now - self.logged),
        }
        self.recent, self.logged = [], now
        self.bar.update(self.task, completed=model.progress, description=f"Training, {row['psnr']:.1f} dB")
        for logger in trainer.loggers:
            logger.log_metrics(row, trainer.global_step)
        if trainer.is_global_zero:
            with self.run.history.open("a") as file:
                file.write(",".join([str(trainer.global_step), *(f"{value:.6g}" for value in row.values())]) + "\n")

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.run.checkpoint, weights_only=False)
        self.saved = time.perf_counter()

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self._save(trainer)

    def close(self) -> None:
        self.bar.stop()
        for number, handler in self.handlers.items():
            signal.signal(number, handler)
