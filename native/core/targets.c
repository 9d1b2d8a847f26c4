#include "targets.h"

#include "element.h"

pgas_status_t pgas_measure(const pgas_transfer_t *transfer, int32_t first_axis, pgas_span_t *span) {
    if (!pgas_supports(transfer->type, transfer->op)) return PGAS_BAD_TYPE;
    int64_t size = transfer->type.size;
    *span = (pgas_span_t){.nbytes = size, .alignment = transfer->op >= PGAS_FETCH ? size : 1};
    for (int32_t axis = first_axis; axis < transfer->ndim; axis++) {
        if (transfer->shape[axis] == 0) {
            *span = (pgas_span_t){.alignment = 1};
            break;
        }
        int64_t reach = (transfer->shape[axis] - 1) * transfer->strides[axis];
        if (reach < 0) span->start += reach;
        span->nbytes += reach < 0 ? -reach : reach;
        if (reach != 0 && transfer->strides[axis] % span->alignment != 0) span->ragged = true;
    }
    return PGAS_OK;
}

pgas_status_t pgas_check_transfer(const pgas_allocation_t *allocation, int64_t pe,
                                  const pgas_transfer_t *transfer, pgas_span_t *span) {
    pgas_status_t status = pgas_check_usable(allocation);
    if (status == PGAS_OK) status = pgas_measure(transfer, 0, span);
    return status != PGAS_OK ? status : pgas_check_span(allocation, pe, transfer->offset, *span);
}

pgas_status_t pgas_transfer_check(const pgas_allocation_t *allocation, int64_t pe,
                                  const pgas_transfer_t *transfer) {
    return pgas_check_transfer(allocation, pe, transfer, &(pgas_span_t){0});
}

pgas_status_t pgas_transfer_many_check(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                                       const pgas_transfer_t *transfer) {
    pgas_span_t span;
    pgas_status_t status = pgas_check_usable(allocation);
    if (status == PGAS_OK) status = pgas_measure(transfer, 1, &span);
    int64_t pe, offset;
    for (int64_t i = 0; status == PGAS_OK && i < transfer->shape[0]; i++)
        status = pgas_locate(allocation, targets, transfer->offset, span, i, &pe, &offset);
    return status;
}

pgas_status_t pgas_add_up(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                          const pgas_transfer_t *transfer, uint64_t *restrict sums) {
    pgas_span_t span;
    pgas_status_t status = pgas_check_usable(allocation);
    if (status == PGAS_OK) status = pgas_measure(transfer, 1, &span);
    if (status != PGAS_OK) return status;
    int64_t size = transfer->type.size, row_length = allocation->nbytes / size;
    int size_bits = __builtin_ctzll((uint64_t)size);
    for (int64_t i = 0, pe, offset; i < transfer->shape[0]; i++) {
        status = pgas_locate(allocation, targets, transfer->offset, span, i, &pe, &offset);
        if (status != PGAS_OK) return status;
        sums[pe * row_length + (offset >> size_bits)] +=
            pgas_bits_load(transfer->value.data + i * transfer->value.strides[0], size);
    }
    return PGAS_OK;
}
