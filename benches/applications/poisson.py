"""Runs PETSc's conjugate gradients on a 5-point Laplacian, with few rows on each rank."""

from petsc4py import PETSc

SIDE: int = 16
SOLVES: int = 3000


def main() -> None:
    grid = PETSc.DMDA().create([SIDE, SIDE], stencil_width=1, stencil_type="star")
    matrix, stencil = grid.createMat(), PETSc.Mat.Stencil
    (left, right), (low, high) = grid.getRanges()
    for x, y in ((x, y) for x in range(left, right) for y in range(low, high)):
        row, column = stencil(), stencil()
        row.index = (x, y)
        for near in (x, y), (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1):
            if 0 <= min(near) and max(near) < SIDE:
                column.index = near
                matrix.setValueStencil(row, column, 4 if near == (x, y) else -1)
    matrix.assemble()

    solution, source = matrix.createVecs()
    source.setRandom()
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setTolerances(rtol=1e-12)
    for _ in range(SOLVES):
        solver.solve(source, solution)
        assert solver.getConvergedReason() > 0


main()
