"""`vramp.map` on a Dask cluster."""

from collections.abc import Callable
from typing import Any

from vramp._errors import InstallError
from vramp._sizes import Size

__all__ = ["map"]


def map(
    fn: Callable[..., Any],
    /,
    *arrays: Any,
    halo: Any = None,
    mask: Any = None,
    align: Any = None,
    limit: Size | None = None,
    device: object = None,
    backend: str | None = None,
    chunks: Any = None,
) -> Any:
    """Gives fn(*arrays) as lazy Dask arrays, nested as `fn` nests its results.

    Dask hands blocks with their halos to its workers, and redoes those of a worker that is lost.
    Each worker runs `vramp.map` on its block, with `limit`, `device` and `backend` as they apply
    there. `fn` is called now, on samples and by a worker, to learn what it returns.

    arrays, mask: Dask arrays, or anything that `vramp.map` takes.
    chunks: of the first array, as for `dask.array.rechunk`. By default those that it has, or else
        Dask's choice. Axes that are not cut are joined.

    The rest is as for `vramp.map`, but `fn` may not return totals: reduce its results with Dask.
    """
    try:
        from vramp._map import cluster
        from vramp._map.request import Request
    except ImportError as error:
        raise InstallError(f"Dask's arrays cannot be imported: {error}") from error
    request = Request(
        fn=fn,
        arguments=arrays,
        halo=halo,
        mask=mask,
        align=align,
        limit=limit,
        device=device,
        backend=backend,
    )
    return cluster.spread(request, chunks)
