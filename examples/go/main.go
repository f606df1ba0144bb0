// Counts clicks in a table, through the code that protoc generates. docs/protocol.md has the steps.
package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/local"
	"google.golang.org/grpc/metadata"

	pb "clicks/hashery/v1"
)

// A tensor's elements are little-endian, with no padding.
func toTensor(values ...int64) *pb.Tensor {
	var data []byte
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, uint64(value))
	}
	return &pb.Tensor{
		Dtype:    pb.DType_DTYPE_INT64,
		Shape:    []int64{int64(len(values))},
		Elements: &pb.Tensor_Data{Data: data},
	}
}

func fromTensor(tensor *pb.Tensor) []int64 {
	values := make([]int64, tensor.Shape[0])
	for i := range values {
		values[i] = int64(binary.LittleEndian.Uint64(tensor.GetData()[8*i:]))
	}
	return values
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	server := flag.String("server", "127.0.0.1:7411", "where the server listens")
	flag.Parse()

	// These credentials reach only this machine. For another, use those of credentials.NewTLS.
	connection, err := grpc.Dial(*server, grpc.WithTransportCredentials(local.NewCredentials()))
	check(err)
	defer connection.Close()
	sessions, tables := pb.NewSessionServiceClient(connection), pb.NewTableServiceClient(connection)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+os.Getenv("HASHERY_TOKEN"))

	int64Type := &pb.TensorType{Dtype: pb.DType_DTYPE_INT64}
	_, err = sessions.CreateSession(ctx, &pb.CreateSessionRequest{
		Name:    "clicks",
		ExistOk: true,
		Kind: &pb.CreateSessionRequest_Table{Table: &pb.TableSpec{
			Key:     int64Type,
			Columns: []*pb.ColumnSpec{{Name: "count", Type: int64Type}},
		}},
	})
	check(err)

	// A write with a request id applies once, so it is safe to send again when a reply is lost.
	id := &pb.RequestId{Sequence: 1}
	check(binary.Read(rand.Reader, binary.LittleEndian, &id.Client))
	insert := &pb.InsertRequest{
		Name:       "clicks",
		Keys:       toTensor(5, 9, 5),
		Columns:    []*pb.ColumnValues{{Name: "count", Values: toTensor(1, 1, 1)}},
		OnConflict: pb.OnConflict_ON_CONFLICT_ADD,
		RequestId:  id,
	}
	for attempt := 0; attempt < 2; attempt++ {
		_, err = tables.Insert(ctx, insert)
		check(err)
	}

	found, err := tables.Find(ctx, &pb.FindRequest{Name: "clicks", Keys: toTensor(5, 9, 7)})
	check(err)
	fmt.Println("rows", fromTensor(found.Rows), "counts", fromTensor(found.Columns[0].Values))
}
