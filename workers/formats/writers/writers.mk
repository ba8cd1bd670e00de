# The programs that encode results for the client. They are separate, so that no worker loads their libraries.
# The Makefile includes this.

WRITER_FOLDER = workers/formats/writers

$(WRITERS): $(BUILD)/lib/latentd/write-%: $(call objects,$(WRITER_FOLDER)/write_%.c)
$(filter-out %-sound,$(WRITERS)): $(call objects,$(WRITER_FOLDER)/picture_stream.c \
	$(wildcard workers/formats/input/*.c workers/formats/image/*.c))
$(BUILD)/lib/latentd/write-sound: $(call objects,$(WRITER_FOLDER)/sound_muxer.c)
$(BUILD)/lib/latentd/write-grid: $(call objects,$(WRITER_FOLDER)/label.c)
$(WRITERS): $(BUILD)/obj/proto.a
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) $(BUILD)/obj/proto.a $(WRITER_LIBS)
