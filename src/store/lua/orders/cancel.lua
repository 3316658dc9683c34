-- Fails a machine's operation. `detail` is its last_error.

if is_lost then
  return carry_out('gives up its operation, and clears it up as a FAILED machine', function()
    fail_without_operation(id, detail)
  end)
end
if not running then return refuse('it has no operation under way') end
if workflow == 'recycle' then return refuse('it is FAILED already; retire ends its wait') end
return carry_out('fails its ' .. workflow, function() fail(running, id, detail, 'by-operator') end)
