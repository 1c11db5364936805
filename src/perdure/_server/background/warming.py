"""Builds the vector indexes of Chroma collections in advance, so that queries do not wait for them."""

from perdure._server.service import Service

_LOOK_SECONDS = 1.0


def schedule_warming(service: Service) -> None:
    warmer = service.store.chroma_api.make_warmer()

    def warm() -> None:
        for _ in warmer.steps():
            if service.stopping.is_set():
                return

    service.scheduler.add("indexing vectors", _LOOK_SECONDS, warm)
